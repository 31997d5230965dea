"""Graph classifiers."""
