"""`tf.lite`: converts models for phones, and runs them, on LiteRT's own packages."""

from typing import Any

from thinflow.api._namespaces import load_namespace
from thinflow.api.lite import experimental
from thinflow.api.lite._converter import (
    OpsSet,
    Optimize,
    RepresentativeDataset,
    TargetSpec,
    TFLiteConverter,
)
from thinflow.mobile.packages import litert

__all__ = [
    "Interpreter",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "experimental",
]


def __getattr__(name: str) -> Any:
    if name == "Interpreter":
        return litert("ai_edge_litert.interpreter").Interpreter
    return load_namespace(__name__, name)
