"""Entry points of a federation on several hosts."""
