"""Model extraction: training a surrogate of a node classifier from a budget of queries."""
