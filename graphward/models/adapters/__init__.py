"""Adapters for users' modules."""
