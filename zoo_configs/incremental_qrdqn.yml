# Shared by the QR-DQN agents. An env that is not listed gets its entry in the RL Zoo's qrdqn.yml, or else the default.

default:
  n_timesteps: 100000
  preset: steady

# These two entries are those of incremental_dqn.yml.
CartPole-v1: {n_timesteps: 25000, preset: steady}
MountainCar-v0: {n_timesteps: 60000, preset: steady}

# The learner of dae_dqn.yml.
ExpandingWorld-v0:
  n_timesteps: 200000
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[160, 160], activation_fn=nn.SiLU, n_quantiles=10)"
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
  learning_starts: 50000
  exploration_fraction: 0.025
  expand_at: [0.25, 0.5, 0.75]

# The ε schedule is the best of a study on 50 rooms.
LavaWorld-v0: &task_chain
  n_timesteps: 30000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [64], n_quantiles: 10}
  learning_rate: 2.0e-3
  gamma: 0.9
  batch_size: 64
  train_freq: 2
  buffer_size: 30000
  target_update_interval: 100
  exploration_fraction: 0.06
  exploration_final_eps: 0.077

AsymmetricChain-v0: *task_chain

SymmetricChain-v0:
  <<: *task_chain
  n_steps: 10
