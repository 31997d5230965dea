"""A node classifier as a gRPC service with a query budget for each client."""

DEFAULT_PORT = 9456
SERVICE_NAME = "graphward.v1.Prediction"
