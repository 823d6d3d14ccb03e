"""`tf.compat.v1.autograph`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._inheriting import inherit

__getattr__, __dir__ = inherit(__name__, "thinflow.api.autograph")


def to_graph(
    entity: Callable[..., Any],
    recursive: bool = True,
    arg_values: object = None,
    arg_types: object = None,
    experimental_optional_features: object = None,
) -> Callable[..., Any]:
    """The function with its control flow on tensors turned into ops."""
    return tf.autograph.to_graph(entity, recursive, experimental_optional_features)


def to_code(
    entity: Callable[..., Any],
    recursive: bool = True,
    arg_values: object = None,
    arg_types: object = None,
    indentation: str = "  ",
    experimental_optional_features: object = None,
) -> str:
    """The source of what `to_graph` gives."""
    return textwrap.dedent(tf.autograph.to_code(entity, recursive, experimental_optional_features))
