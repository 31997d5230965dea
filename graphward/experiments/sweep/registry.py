"""The suffix of a data source's key in sweep.json, by level. Stored manifests fix these values."""

DATA_KEY_SUFFIXES = {"node": " nodes"}
