"""TLS, certificates and message encoding."""
