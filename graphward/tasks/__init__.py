"""Task levels and objectives."""
