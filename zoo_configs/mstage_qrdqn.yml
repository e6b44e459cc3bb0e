# Envs that are not listed use incremental_qrdqn.yml.

# m and the anneal's length are the best of a study on 50 rooms.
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
  m_stages: 11
  exploration_fraction: 0.057
  exploration_final_eps: 0.01

AsymmetricChain-v0: *task_chain

SymmetricChain-v0:
  <<: *task_chain
  n_steps: 10
