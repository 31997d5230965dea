from .aggregation.updates import Aggregate as Aggregate
from .aggregation.updates import Updates as Updates
from .base import Defense as Defense
