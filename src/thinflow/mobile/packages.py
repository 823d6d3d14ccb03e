"""The door to LiteRT's own packages."""

from __future__ import annotations

import importlib
import os
from typing import Any


class ConverterError(Exception):
    """A model cannot be converted to LiteRT."""


def litert(module: str) -> Any:
    """A module of the interpreter, the converter or the quantizer, loaded at first use."""
    # Without this the converter announces oneDNN kernels as it loads, which it never runs.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"tf.lite needs the package {error.name}. Install thinflow's extra `lite`, which has "
            "ai-edge-litert, ai-edge-quantizer and litert-converter."
        ) from None
