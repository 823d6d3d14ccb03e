"""`tf.random.Generator`, which keeps its place in a random stream in a variable."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.api.random._stateless import (
    Algorithm,
    algorithm_number,
    binomial_parameters,
    check_limits,
    rescaled,
    uniform_from,
)
from thinflow.core import dtypes
from thinflow.core.context import init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import AutoTrackable
from thinflow.core.types import Array, DTypeLike, TensorLike
from thinflow.core.variable import Variable
from thinflow.ops.functions.array import as_indices
from thinflow.ops.random.philox import MASK_64
from thinflow.ops.random.seeds import mark_unseeded


def _state_size(alg: Any) -> int:
    return 2 if algorithm_number(alg) == Algorithm.THREEFRY.value else 3


def _as_state(values: TensorLike) -> Array | Tensor:
    """Integers as int64, where those from 2**63 wrap round."""
    if tf.is_tensor(values):
        return tf.cast(values, dtypes.int64)
    if isinstance(values, list | tuple) and any(map(tf.is_tensor, values)):
        return tf.stack([_as_state(value) for value in values])
    unsigned = np.asarray(np.array(values, object) & MASK_64, np.uint64)
    return unsigned.view(np.int64)


def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """The state vector for a seed, which is one integer of any size or a vector of them."""
    size = _state_size(alg)
    if isinstance(seed, int):
        seed = [seed >> 64 * place for place in range(size)]
    state = _as_state(seed)
    if isinstance(state, np.ndarray):
        state = state.ravel()[:size]
        return tf.constant(np.pad(state, (size - len(state), 0)))
    state = tf.reshape(state, [-1])[:size]
    return tf.ensure_shape(tf.pad(state, [[size - tf.size(state), 0]]), [size])


class Generator(AutoTrackable):
    """A source of random numbers whose state can be saved, copied and split."""

    def __init__(
        self, copy_from: Any = None, state: TensorLike | None = None, alg: object = None
    ) -> None:
        if copy_from is not None:
            if state is not None or alg is not None:
                raise ValueError("Give either `copy_from`, or `state` and `alg`, not both.")
            state, alg = convert_to_tensor(copy_from.state), copy_from.algorithm
        elif state is None or alg is None:
            raise ValueError("A Generator needs `state` and `alg`; or use Generator.from_seed.")
        self._alg = algorithm_number(alg)
        if not isinstance(state, Variable):
            state = Variable(_as_state(state), trainable=False, name="StateVar")
        state.shape.assert_is_compatible_with([_state_size(self._alg)])
        self._state_var = state

    @classmethod
    def from_state(cls, state: TensorLike, alg: str) -> Generator:
        """A generator that starts at `state`."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: TensorLike, alg: Any = None) -> Generator:
        """A generator that gives the same numbers whenever `seed` is the same."""
        alg = Algorithm.PHILOX if alg is None else alg
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        """A generator seeded by the operating system."""
        generator = cls.from_seed(secrets.randbits(192), alg)
        cell = getattr(generator.state, "_cell", None)
        if cell is not None:
            mark_unseeded(cell)
        return generator

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Generator:
        """A generator at the place `counter` of the stream `key`."""
        return cls(state=_joined(key, counter), alg=alg)

    @property
    def state(self) -> Any:
        """The variable that holds the counter and then the key."""
        return self._state_var

    @property
    def algorithm(self) -> Any:
        """The number of its `Algorithm`."""
        return self._alg

    @property
    def key(self) -> Any:
        """The part of the state that chooses the stream."""
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        """Goes to `state`."""
        self._state_var.assign(_as_state(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Starts again as `from_seed(seed)` would."""
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Goes to the place `counter` of the stream `key`."""
        self.reset(_joined(key, counter))

    def skip(self, delta: Any) -> Any:
        """Advances as drawing `delta` numbers would, and gives the state from before."""
        state: Any = self._state_var
        count = tf.cast(delta, dtypes.uint64)
        # Outside the replicas, all the copies of a mirrored state have to advance.
        whole = hasattr(state, "distribute_strategy") and state._index() is None
        copies = state.values if whole else [state]
        return [raw.RngReadAndSkip(each.handle, self._alg, count) for each in copies][0]

    def _take(self, shape: TensorLike) -> tuple[Any, ...]:
        """The key, the counter and the algorithm for drawing a tensor of this shape."""
        state = tf.cast(self.skip(tf.reduce_prod(as_indices(shape))), dtypes.uint64)
        key = state[2:]
        if hasattr(self._state_var, "distribute_strategy"):  # Each replica gets its own stream.
            replica = tf.distribute.get_replica_context()
            if replica is not None and tf.distribute.has_strategy():
                place = tf.cast([replica.replica_id_in_sync_group, 0], dtypes.uint64)
                key = raw.StatelessRandomUniformFullIntV2(
                    [1], key, place, self._alg, dtype=key.dtype
                )
        return key, state[:2], self._alg

    def normal(
        self,
        shape: TensorLike,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        dtype: DTypeLike = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Values from a normal distribution."""
        values = raw.StatelessRandomNormalV2(as_indices(shape), *self._take(shape), dtype=dtype)
        return rescaled(values, stddev, mean, name)

    def truncated_normal(
        self,
        shape: TensorLike,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        dtype: DTypeLike = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Values from a normal distribution, all within two standard deviations of the mean."""
        values = raw.StatelessTruncatedNormalV2(as_indices(shape), *self._take(shape), dtype=dtype)
        return rescaled(values, stddev, mean, name)

    def uniform(
        self,
        shape: TensorLike,
        minval: TensorLike | None = 0,
        maxval: TensorLike | None = None,
        dtype: DTypeLike = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        """Values spread evenly over [minval, maxval). Integers with no limits take any value."""
        dtype = dtypes.as_dtype(dtype)
        check_limits(dtype, minval, maxval)
        return uniform_from(self._take(shape), shape, minval, maxval, dtype, name)

    def uniform_full_int(
        self, shape: TensorLike, dtype: DTypeLike = dtypes.uint64, name: str | None = None
    ) -> Tensor:
        """Integers spread evenly over the whole range of `dtype`."""
        return self.uniform(shape, None, None, dtype, name)

    def binomial(
        self,
        shape: TensorLike,
        counts: TensorLike,
        probs: TensorLike,
        dtype: DTypeLike = dtypes.int32,
        name: str | None = None,
    ) -> Tensor:
        """The successes in `counts` trials of probability `probs`, whose shape ends `shape`."""
        inputs = self._state_var.handle, self._alg, as_indices(shape)
        parameters = binomial_parameters(counts, probs)
        return raw.StatefulRandomBinomial(*inputs, *parameters, dtype=dtype, name=name)

    def make_seeds(self, count: int = 1) -> Tensor:
        """Seeds for the stateless functions, one in each column."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return tf.stack([keys, tf.zeros_like(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, independent of each other and of this one."""
        keys = tf.unstack(self.uniform_full_int([count], dtypes.int64), count)
        return [Generator.from_key_counter(key, [0, 0], self._alg) for key in keys]


def _joined(key: Tensor, counter: Sequence[int]) -> Tensor:
    return tf.concat([_as_state(counter), tf.reshape(_as_state(key), [1])], 0)


_GLOBAL: list[Generator] = []


def get_global_generator() -> Generator:
    """The program's own generator, which is seeded by the operating system at first use."""
    if not _GLOBAL:
        with init_scope():
            _GLOBAL.append(Generator.from_non_deterministic_state())
    return _GLOBAL[0]


def set_global_generator(generator: Generator) -> None:
    """Replaces the global generator. Functions that are already traced keep the former one."""
    _GLOBAL[:] = [generator]
