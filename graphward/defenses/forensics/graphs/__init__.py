"""Forensics for graph classifiers."""
