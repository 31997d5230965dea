"""Builds and runs one federation."""
