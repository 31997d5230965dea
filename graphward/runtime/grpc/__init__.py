"""Clients in separate processes, over gRPC."""
