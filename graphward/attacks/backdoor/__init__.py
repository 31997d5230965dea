"""Subgraph backdoors for graph classifiers (Xu et al., ACSAC 2022)."""
