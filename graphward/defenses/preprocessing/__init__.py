"""Edge filters that run before training."""
