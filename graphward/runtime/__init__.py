"""Runtimes, which execute the clients of a federation."""
