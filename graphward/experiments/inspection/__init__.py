"""The inspection experiment."""
