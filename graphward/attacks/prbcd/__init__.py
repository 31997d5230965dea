"""Global edge attacks by randomized block coordinate descent (Geisler et al., NeurIPS 2021)."""
