"""GCN inference on two servers that learn neither the graph, the model nor the queries."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
