"""From observations to actions, in training and in ``predict``."""
