"""The extraction experiment."""
