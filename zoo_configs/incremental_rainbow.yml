# Shared by the Rainbow agents.

default:
  n_timesteps: 100000
  preset: steady

# Standard Rainbow, with the values of the implementation that the DAE paper used.
atari:
  <<: &standard
    n_timesteps: 50000000
    policy: CnnPolicy
    frame_stack: 4
    learning_rate: 6.25e-5
    buffer_size: 1000000
    learning_starts: 20000
    batch_size: 32
    train_freq: 4
    target_update_interval: 8000
    n_steps: 3
    noise_sigma: 0.1
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]

IncrementalAtari-v0:
  <<: *standard
  expand_at: [0.25, 0.5, 0.75]

# Data-efficient Rainbow (van Hasselt et al., 2019), for budgets near 100K steps.
atari-data-efficient:
  <<: *standard
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  n_timesteps: 100000
  policy_kwargs: {net_arch: [256], features_extractor_kwargs: {architecture: data-efficient}}
  learning_rate: 1.0e-4
  buffer_size: 100000
  learning_starts: 1600
  train_freq: 1
  target_update_interval: 2000
  n_steps: 20

CartPole-v1:
  n_timesteps: 50000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  learning_rate: lin_1e-3
  batch_size: 64
  buffer_size: 50000
  learning_starts: 1000
  train_freq: 2
  target_update_interval: 500
  n_steps: 10
  v_min: 0
  v_max: 100

# On these two, ε-greedy was steadier than NoisyNets.
Acrobot-v1: &time_to_goal
  n_timesteps: 60000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  learning_rate: lin_4e-3
  batch_size: 128
  buffer_size: 50000
  learning_starts: 1000
  train_freq: 16
  gradient_steps: 4
  target_update_interval: 250
  n_steps: 5
  n_atoms: 26
  v_min: -100
  v_max: 0
  noisy: false
  exploration_fraction: 0.2
  exploration_final_eps: 0.07

# Repeated actions build up a swing.
MountainCar-v0:
  <<: *time_to_goal
  n_timesteps: 120000
  normalize: {norm_obs: true, norm_reward: false}
  gamma: 0.98
  v_min: -50
  buffer_size: 10000
  target_update_interval: 600
  exploration: {max_repeat: 32}

# As dae_dqn.yml, with double Q and a dueling head. Two settings of C51 were far slower on some seeds.
ExpandingWorld-v0:
  n_timesteps: 200000
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[160, 160], activation_fn=nn.SiLU)"
  learning_rate: 1.5e-3
  gamma: 0.8
  batch_size: 64
  train_freq: 1
  buffer_size: 5000
  learning_starts: 250
  target_update_interval: 15
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.1
  exploration: {max_repeat: 4}
  noisy: false
  n_steps: 1
  categorical: false
  advantage_learning: 0.5
  expand_on_success: {eval_freq: 2000, epsilon: 0.01}

# The noise, n_steps, train_freq and the learning rate are the best of a study on 50 rooms.
LavaWorld-v0: &task_chain
  n_timesteps: 30000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [64]}
  noise_sigma: 0.19
  n_steps: 5
  train_freq: 2
  learning_rate: 3.3e-3
  gamma: 0.9
  batch_size: 64
  buffer_size: 30000
  target_update_interval: 100
  n_atoms: 21
  v_min: 0
  v_max: 15

AsymmetricChain-v0: *task_chain

SymmetricChain-v0:
  <<: *task_chain
  n_steps: 10
