"""Triton kernels for the padded layout. None uses atomics, so their results are reproducible."""
