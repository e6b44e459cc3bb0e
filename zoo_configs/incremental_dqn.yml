# Shared by the DQN agents. An env that is not listed gets its entry in the RL Zoo's dqn.yml, or else the default.

default:
  n_timesteps: 100000
  preset: steady

# On these two, the preset does better than the RL Zoo's entries in half their steps.
CartPole-v1: {n_timesteps: 25000, preset: steady}
MountainCar-v0: {n_timesteps: 60000, preset: steady}

# The preset wins this game in minutes, where the RL Zoo's entry trains for 10M steps.
PongNoFrameskip-v4:
  n_timesteps: 400000
  preset: steady
  policy: CnnPolicy
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  n_envs: 16

# The learner of dae_dqn.yml.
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
  prioritized_replay: true
  advantage_learning: 0.5
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.1
  exploration: {max_repeat: 4}
  expand_on_success: {eval_freq: 2000, epsilon: 0.01}

# The RL Zoo's Atari settings. Choose the game with --env-kwargs game:"'Defender'"
IncrementalAtari-v0:
  n_timesteps: 10000000
  policy: CnnPolicy
  frame_stack: 4
  buffer_size: 100000
  learning_starts: 100000
  target_update_interval: 1000
  exploration_final_eps: 0.01
  expand_at: [0.25, 0.5, 0.75]

# The ε schedule is the best of a study on 50 rooms.
LavaWorld-v0: &task_chain
  n_timesteps: 30000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [64]}
  learning_rate: 2.0e-3
  gamma: 0.9
  batch_size: 64
  train_freq: 2
  buffer_size: 30000
  target_update_interval: 100
  exploration_fraction: 0.12
  exploration_final_eps: 0.026

AsymmetricChain-v0: *task_chain

# A cell does not show whether its reward was taken. With one-step targets, agents earn only the first few.
SymmetricChain-v0:
  <<: *task_chain
  n_steps: 10
