# Envs that are not listed use incremental_qrdqn.yml.

# The RL Zoo's entry, with a falling learning rate and n-step returns, so that the last model collapses less often.
CartPole-v1:
  n_timesteps: 50000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [256, 256], n_quantiles: 10}
  learning_rate: lin_2.3e-3
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000
  train_freq: 256
  gradient_steps: 128
  target_update_interval: 10
  n_steps: 10
  exploration_fraction: 0.16
  exploration_final_eps: 0.04

# The RL Zoo's entry with the same two changes, half its updates, scaled observations and repeated actions.
MountainCar-v0:
  n_timesteps: 120000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [256, 256], n_quantiles: 25}
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: lin_4e-3
  gamma: 0.98
  batch_size: 128
  buffer_size: 10000
  learning_starts: 1000
  train_freq: 16
  gradient_steps: 4
  target_update_interval: 600
  n_steps: 5
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
  exploration: {max_repeat: 32}
