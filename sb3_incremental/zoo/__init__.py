"""The command line on top of the RL Zoo."""
