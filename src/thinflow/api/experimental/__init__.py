"""`tf.experimental`."""

import contextlib
from collections.abc import Iterator

from thinflow.composite.extension.dispatch import (
    dispatch_for_api,
    dispatch_for_binary_elementwise_apis,
    dispatch_for_binary_elementwise_assert_apis,
    dispatch_for_unary_elementwise_apis,
    unregister_dispatch_for,
)
from thinflow.composite.extension.types import (
    BatchableExtensionType,
    ExtensionType,
    ExtensionTypeBatchEncoder,
    ExtensionTypeSpec,
)
from thinflow.composite.ragged.partitions import RowPartition
from thinflow.composite.ragged.shape import DynamicRaggedShape
from thinflow.datasets.optional import Optional

__all__ = [
    "BatchableExtensionType",
    "DynamicRaggedShape",
    "ExtensionType",
    "ExtensionTypeBatchEncoder",
    "ExtensionTypeSpec",
    "Optional",
    "RowPartition",
    "async_clear_error",
    "async_scope",
    "dispatch_for_api",
    "dispatch_for_binary_elementwise_apis",
    "dispatch_for_binary_elementwise_assert_apis",
    "dispatch_for_unary_elementwise_apis",
    "unregister_dispatch_for",
]


@contextlib.contextmanager
def async_scope() -> Iterator[None]:
    """A scope in which ops may end after their calls return. In thinflow they never do."""
    yield


def async_clear_error() -> None:
    """Drops the errors of pending ops. There are none, since each op raises its own at once."""
