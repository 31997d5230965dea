"""Tensor operations: a torch reference and numba kernels."""
