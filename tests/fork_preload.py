"""What the fork server imports once, for all the commands that it starts."""

import gc
from importlib import import_module

_MODULE_NAMES = (
    *("jinja2", "pooch", "pydantic.main", "rich.progress", "typer", "cryptography.x509"),
    *("scipy.linalg", "scipy.sparse.csgraph", "scipy.special"),
    *("matplotlib.backends.backend_agg", "matplotlib.figure", "torch"),
)

gc.disable()
for name in _MODULE_NAMES:
    import_module(name)
# numba otherwise imports its implementations when it loads the first kernel.
import_module("numba.core.registry").cpu_target.target_context.refresh()
gc.freeze()  # or a child's first collection would copy every page
gc.enable()
