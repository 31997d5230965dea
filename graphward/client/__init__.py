"""The Flower ClientApp, and one round of a client."""
