"""The model interface, built-in models, adapters for users' modules, ops and model files."""
