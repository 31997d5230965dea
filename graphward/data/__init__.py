"""Containers, schemas and partitioning."""
