"""Forensics for node classifiers."""
