"""Backdoor forensics in Python. Each function takes its command's flags as keywords."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
