"""Differentiation: tapes, gradients of graphs, forward mode, custom gradients, vectorisation."""

import importlib
from typing import Any

_PUBLIC = {"ForwardAccumulator": "forward", "GradientTape": "jacobians"}


def __getattr__(name: str) -> Any:
    """After `import thinflow as tf`, this package is also what `tf.autodiff` means."""
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)
