# Envs that are not listed use incremental_dqn.yml.

# Chosen on seeds 0 to 6. `benchmark expanding-world-ablation` shows what each part is worth.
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
  # On the paper's own env, its rule passes the last stages sooner than the default one does.
  exploration: {paper_rule: true, learning_rate: 1.0e-3, max_repeat: 4}
  expand_on_success: {eval_freq: 2000, epsilon: 0.01}
