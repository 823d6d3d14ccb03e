"""`tf.data.Options`. They say how a pipeline may run, never what its elements are."""

from __future__ import annotations

import enum
from typing import Any, ClassVar, Self

from thinflow.datasets.readers.base import Tuning


class AutoShardPolicy(enum.IntEnum):
    """How a strategy divides a dataset among workers."""

    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    """What saving an iterator does about state in the dataset's functions."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(enum.Enum):
    """TensorFlow's ways of choosing the amount of parallelism."""

    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Group:
    """Named and typed settings, each `None` until it is set, or itself a group."""

    _types: ClassVar[dict[str, type]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _aliases: ClassVar[dict[str, str]] = {}

    def __init__(self) -> None:
        values = {
            n: kind() if issubclass(kind, _Group) else None for n, kind in self._types.items()
        }
        vars(self).update(_values=values | self._defaults, _mutable=True)

    def __getattr__(self, name: str) -> Any:
        name = self._aliases.get(name, name)
        if name not in self._types:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}.")
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        name = self._aliases.get(name, name)
        if not self._mutable:
            raise ValueError(
                "The options of a dataset cannot be changed. Use dataset.with_options(options)."
            )
        if not isinstance(value, self._types[name]):
            raise TypeError(f"Option {name!r} must be a {self._types[name].__name__}: {value!r}")
        self._values[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._types, *self._aliases]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values == other._values

    def _merged(self, other: Any, mutable: bool) -> Self:
        merged = type(self)()
        for name, own in self._values.items():
            theirs = other._values[name]
            if isinstance(own, _Group):
                merged._values[name] = own._merged(theirs, mutable)
            else:
                merged._values[name] = own if theirs == self._defaults.get(name) else theirs
        vars(merged)["_mutable"] = mutable
        return merged


class AutotuneOptions(_Group):
    """Budgets for the tuning of parallelism."""

    _types: ClassVar = {"enabled": bool, "autotune_algorithm": AutotuneAlgorithm} | dict.fromkeys(
        ("cpu_budget", "ram_budget", "initial_parallelism", "min_parallelism"), int
    )


class DistributeOptions(_Group):
    """How a dataset is distributed."""

    _types: ClassVar = {"auto_shard_policy": AutoShardPolicy, "num_devices": int}
    _defaults: ClassVar = {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Group):
    """Which rewrites are allowed."""

    _types: ClassVar = dict.fromkeys(
        (
            "apply_default_optimizations",
            "filter_fusion",
            "filter_parallelization",
            "inject_prefetch",
            "map_and_batch_fusion",
            "map_and_filter_fusion",
            "map_fusion",
            "map_parallelization",
            "noop_elimination",
            "parallel_batch",
            "seq_interleave_prefetch",
            "shuffle_and_repeat_fusion",
        ),
        bool,
    )


class ServiceOptions(_Group):
    """Settings of the tf.data service."""

    _types: ClassVar = {"pinned": bool}


class ThreadingOptions(_Group):
    """Limits on the threads of a pipeline."""

    _types: ClassVar = {"max_intra_op_parallelism": int, "private_threadpool_size": int}


class Options(_Group):
    """The settings of a whole pipeline, for `Dataset.with_options`."""

    _types: ClassVar = {
        "autotune": AutotuneOptions,
        "dataset_name": str,
        "deterministic": bool,
        "experimental_distribute": DistributeOptions,
        "experimental_external_state_policy": ExternalStatePolicy,
        "experimental_optimization": OptimizationOptions,
        "experimental_service": ServiceOptions,
        "experimental_slack": bool,
        "experimental_symbolic_checkpoint": bool,
        "experimental_warm_start": bool,
        "framework_type": list,
        "threading": ThreadingOptions,
    }
    _aliases: ClassVar = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }

    def merge(self, options: Options) -> Options:
        """New options, in which those that are set in `options` override these."""
        if not isinstance(options, Options):
            raise TypeError(f"Options can only be merged with Options, not with {options!r}.")
        return self._merged(options, mutable=True)


def tuning_of(options: Options) -> Tuning:
    rewrites = options.experimental_optimization
    by_default = rewrites.apply_default_optimizations is not False

    def allowed(setting: bool | None) -> bool:
        return by_default if setting is None else setting

    limits = options.threading.private_threadpool_size, options.autotune.cpu_budget
    return Tuning(
        most_threads=min(filter(None, limits), default=0),
        fuse_maps=allowed(rewrites.map_fusion),
        vectorize_maps=allowed(rewrites.map_and_batch_fusion),
    )
