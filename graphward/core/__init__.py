"""Errors, configuration, results, storage, random streams, plugins and callbacks."""
