"""Readers for the file formats that hold one graph."""
