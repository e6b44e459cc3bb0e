"""Growing against retraining, on any env."""
