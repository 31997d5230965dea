"""The ops on many replicas of a model at once, with rows shaped (replicas, slots, width)."""
