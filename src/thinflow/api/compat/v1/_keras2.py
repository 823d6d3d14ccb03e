"""Keras 2, the package `tf_keras`, which has the layers and the cells of TensorFlow 1."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable

import thinflow


def members_of(submodule: str, public_name: str) -> Callable[[str], object]:
    """The `__getattr__` of a namespace whose members are in `tf_keras`."""

    def get(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if importlib.util.find_spec("tf_keras") is None:
            raise AttributeError(
                f"{public_name}.{name} is part of Keras 2. Install it with `pip install tf-keras`."
            )
        thinflow.install()
        return getattr(importlib.import_module(f"tf_keras.api._v1.keras.{submodule}"), name)

    return get
