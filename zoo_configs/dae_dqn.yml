# Envs that are not listed use incremental_dqn.yml.

# The learner of the DAE authors' code. DAE's own settings are the best of a study.
ExpandingWorld-v0:
  n_timesteps: 200000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [160, 160]}
  learning_rate: 3.0e-4
  gamma: 0.7
  batch_size: 32
  train_freq: 1
  buffer_size: 10000
  learning_starts: 250
  target_update_interval: 300
  td_error_threshold: 0.7
  min_epsilon: 0.03
  max_epsilon: 0.5
  exploration: {learning_rate: 3.0e-3}
  expand_on_success: {eval_freq: 2000, epsilon: 0.01}
