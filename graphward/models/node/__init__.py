"""Models that classify the nodes of one graph."""
