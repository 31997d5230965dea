"""Aggregation rules. None receives the identity of a malicious client."""
