from .client import Answer as Answer
from .client import Client as Client
from .dealer import running_dealer as running_dealer
from .graph_owner import GraphOwner as GraphOwner
from .model_owner import publish_model as publish_model
from .server import running_server as running_server
