"""Attacks. They know nothing of Flower, Ray, files or the terminal."""
