"""The model setup of each task level."""

from graphward.federation.model_setup import GraphModelSetup, ModelSetup, NodeModelSetup

MODEL_SETUPS: dict[str, ModelSetup] = {"graph": GraphModelSetup(), "node": NodeModelSetup()}
