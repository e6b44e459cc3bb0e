"""The one shared training loop, and the networks and losses that DQN, QR-DQN and Rainbow add to it."""
