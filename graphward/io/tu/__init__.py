"""The TU text format."""
