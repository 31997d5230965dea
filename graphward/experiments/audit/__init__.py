"""`graphward audit`: every check that applies to a model, with one verdict for each threat."""
