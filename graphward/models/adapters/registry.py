"""For each level, the function that wraps a `state_dict` in a `Model`."""

FOREIGN_WRAPPERS = {
    "graph": "graphward.models.adapters.foreign:wrap_foreign_module",
    "node": "graphward.models.adapters.node:wrap_foreign_module",
}
