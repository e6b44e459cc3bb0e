"""Targets and losses, and the learner that applies them."""
