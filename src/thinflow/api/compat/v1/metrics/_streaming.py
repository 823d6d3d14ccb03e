"""What all streaming metrics are: a formula of some sums."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, add_to_collections, require_graph
from thinflow.api.compat.v1._scopes import variable_scope
from thinflow.api.compat.v1._variables import Variable
from thinflow.core.tensor import Tensor

Keys = Sequence[str] | None
Metric = tuple[Tensor, Tensor]


def scope_of(name: str | None, default_name: str) -> variable_scope:
    """The scope of a metric's nodes and variables."""
    require_graph(f"tf.metrics.{default_name}")
    return variable_scope(name, default_name)


def streamed(
    batch_sums: Mapping[str, Tensor],
    formula: Callable[..., Tensor],
    metrics_collections: Keys,
    updates_collections: Keys,
) -> Metric:
    """`formula` of the sums so far, and of those after adding a batch. Each is a local variable."""
    keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
    sums = [
        Variable(tf.zeros_initializer()(each.shape, each.dtype), False, keys, name=name)
        for name, each in batch_sums.items()
    ]
    with tf.control_dependencies(None):
        value = tf.identity(formula(*(each.read_value() for each in sums)), name="value")
    # No sum changes unless the whole batch can be added.
    with tf.control_dependencies(batch_sums.values()):
        pairs = zip(sums, batch_sums.values(), strict=True)
        updated = [tf.convert_to_tensor(each.assign_add(addend)) for each, addend in pairs]
    update = tf.identity(formula(*updated), name="update_op")
    add_to_collections(metrics_collections or (), value)
    add_to_collections(updates_collections or (), update)
    return value, update


def ratio(total: Tensor, count: Tensor) -> Tensor:
    """`total / count`, or zero while nothing has been counted."""
    return tf.math.divide_no_nan(total, tf.maximum(count, 0))
