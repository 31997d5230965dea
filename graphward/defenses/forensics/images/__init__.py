"""Forensics for image classifiers."""
