# The learner of the DAE authors' code. Their protocol adds new_weights: authors, and the study of τ does not.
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
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.1
  old_replay: keep
  expand_on_success: {eval_freq: 2000, epsilon: 0.01}
