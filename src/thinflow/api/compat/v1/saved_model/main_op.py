"""The node that a SavedModel runs when it is loaded."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api.compat.v1 import _variables
from thinflow.core.graph import Operation

__all__ = ["main_op", "main_op_with_restore"]


def main_op() -> Operation:
    """The node that initializes all variables and tables."""
    variables = _variables.global_variables_initializer(), _variables.local_variables_initializer()
    return tf.group(*variables, _variables.tables_initializer())


def main_op_with_restore(restore_op_name: Operation | str) -> Operation:
    """The node that runs both `main_op` and the node that restores the variables."""
    graph = tf.compat.v1.get_default_graph()
    return tf.group(main_op(), graph.as_graph_element(restore_op_name))
