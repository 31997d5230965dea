"""Hardening: distill a model into a new one that is trained to ignore triggers."""
