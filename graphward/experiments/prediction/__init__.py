"""The prediction experiment."""
