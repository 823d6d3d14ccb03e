"""`tf.train`: checkpoints, the `Example` messages and moving averages."""

import importlib
from typing import Any

from thinflow.api._namespaces import load_namespace
from thinflow.formats import protos

# A program that builds examples does not wait for checkpoints, nor the other way round.
_MESSAGES = [
    "BytesList",
    "ClusterDef",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "Int64List",
    "JobDef",
    "SequenceExample",
]
_MODULES = {
    "distribution.resolvers": "ClusterSpec",
    "persistence.checkpoint": "Checkpoint",
    "persistence.checkpoint_manager": "CheckpointManager",
    "persistence.checkpoint_reader": "CheckpointView list_variables load_checkpoint load_variable",
    "persistence.checkpoint_state": "checkpoints_iterator get_checkpoint_state latest_checkpoint",
    "persistence.object_graph": "TrackableView",
    "persistence.options": "CheckpointOptions",
    "api.train._coordinator": "Coordinator",
    "api.train._moving_averages": "ExponentialMovingAverage",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [*_MESSAGES, *_HOMES, "experimental"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _MESSAGES:
        return load_namespace(__name__, name)
    home = importlib.import_module(f"thinflow.{_HOMES[name]}") if name in _HOMES else protos
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
