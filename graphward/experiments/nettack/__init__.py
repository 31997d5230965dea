"""The nettack experiment."""
