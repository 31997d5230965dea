"""One subpackage for each command: its config, its run function, its result and its report."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["forensics"])
