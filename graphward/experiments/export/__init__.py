"""The export of a model as plain PyG code and a `state_dict`."""
