"""SMILES tables and SDF files."""
