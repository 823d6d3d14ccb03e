"""`tf.experimental`."""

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
from thinflow.runtime.devices.executors import async_clear_error, async_scope


def register_filesystem_plugin(plugin_location: str) -> None:
    """Loads a C library that has `TF_InitPlugin`. Paths with its schemes then reach it."""
    from thinflow.capi import loading

    loading.load_file_systems(plugin_location)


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
    "register_filesystem_plugin",
    "unregister_dispatch_for",
]
