# What the study of Rainbow on LavaWorld varied.
noise_sigma: {low: 0.05, high: 1.0, log: true}
n_steps: [1, 3, 5]
train_freq: [2, 4]
learning_rate: {low: 1.0e-3, high: 1.0e-2, log: true}
