"""The wrappers of tracked lists and dicts, which Keras registers as trees."""

from thinflow.core.trackable import ListWrapper, NoDependency, _DictWrapper

__all__ = ["ListWrapper", "NoDependency", "_DictWrapper"]
