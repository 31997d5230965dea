"""The simulation experiment."""
