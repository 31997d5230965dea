"""Readers and writers of data files and library objects."""
