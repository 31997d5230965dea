"""Many simulations from one file: the grid, running it, and its results."""
