"""Random ops. Each pairs a way to find a Philox stream with a distribution to draw from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, REALS, DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.common.sizes import require_sizes, scalar, vector
from thinflow.ops.functions import array
from thinflow.ops.random import philox, random_bits, sampling, seeds
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.seeds import BLOCKS_PER_OUTPUT

_WORDS = INDICES | {dtypes.uint32, dtypes.uint64}
_COUNTS = FLOATS | INDICES
_PHILOX = (1, 3)
_SEEDS = "seed: int = 0, seed2: int = 0"
_SEED_TYPE = "Tseed: type = int64"
_KEYED = "key: uint64, counter: uint64, alg: int32"
_UNSUPPORTED = "Unsupported algorithm id: {}. A CPU has only Philox"


def _check_algorithm(alg: Array) -> None:
    if alg not in _PHILOX:
        raise UnimplementedError.of(_UNSUPPORTED.format(alg))


def _check_lowered_algorithm(alg: Value) -> None:
    known = prim.eq(alg, _PHILOX[0]) | prim.eq(alg, _PHILOX[1])
    prim.check(known, _UNSUPPORTED, alg, UnimplementedError)


def _from_key(blocks: int, key: Array, counter: Array, alg: Array) -> Philox:
    _check_algorithm(alg)
    if len(counter) < 2:
        raise ValueError(f"counter must have at least 2 elements, but has {len(counter)}")
    return Philox(int(key[0]), int(counter[1]) << 64 | int(counter[0]))


def _lower_key(blocks: int, key: Value, counter: Value, alg: Value) -> random_bits.Stream:
    _check_lowered_algorithm(alg)
    return random_bits.Stream(key, prim.slice(counter, [0], [2]))


def _from_variable(blocks: int, resource: Array, algorithm: Array) -> Philox:
    _check_algorithm(algorithm)
    return seeds.reserve(resource, blocks)


def _lower_variable(
    blocks: Value, resource: LoweredVariable, algorithm: Value
) -> random_bits.Stream:
    _check_lowered_algorithm(algorithm)
    return random_bits.reserve(resource, blocks)


@dataclass(frozen=True)
class _Source:
    """Where a stream comes from. Both functions take the blocks to use up, then its inputs."""

    shapes: dict[str, Any]
    find: Callable[..., Philox]
    lower: Callable[..., random_bits.Stream]
    flags: dict[str, Any]


_OWN = _Source(
    {"state": None},
    lambda blocks, state: seeds.reserve(state, blocks),
    lambda blocks, state: random_bits.reserve(state, blocks),
    {"state": seeds.new_state},
)
_SEED = _Source(
    {"seed": [2]},
    lambda blocks, seed: Philox.from_stateless_seed(seed),
    lambda blocks, seed: random_bits.scrambled(seed),
    {},
)
_KEY = _Source({"key": [1], "counter": [None], "alg": []}, _from_key, _lower_key, {})
_VARIABLE = _Source(
    {"resource": None, "algorithm": []}, _from_variable, _lower_variable, {"effects": True}
)


def _define(
    name: str,
    inputs: str,
    attrs: str,
    types: dict[str, Any],
    source: _Source,
    draw: Callable[..., Any],
    lower: Callable[..., Any] | None = None,
    *,
    output: str = "dtype",
    appends: bool = False,
    **members: object,
) -> None:
    """`draw(stream, shape, dtype, *parameters)` gives the result, as `lower` does in primitives.

    The parameters are the inputs that are neither `shape` nor the source's. With `appends`, the
    shape of the first is added to `shape`.
    """
    names = [entry.partition(":")[0] for entry in inputs.split(", ")] + ["state"]

    def sort(values: Any) -> tuple[Any, list[Any], list[Any]]:
        named = dict(zip(names, values, strict=False))
        own = [named.pop(key) for key in source.shapes if key in named]
        return named.pop("shape"), own, list(named.values())

    def shape(*tensors: Tensor) -> InferredShape:
        given, own, parameters = sort(tensors)
        for tensor, expected in zip(own, source.shapes.values(), strict=False):
            tensor.shape.assert_is_compatible_with(expected)
        sizes = vector(given, "shape")
        require_sizes(sizes, "shape")
        return sizes + parameters[0].shape if appends and sizes is not None else sizes

    def kernel(*arrays: Array, **attrs: Any) -> Array:
        given, own, parameters = sort(arrays)
        sizes = (*given.tolist(), *(parameters[0].shape if appends else ()))
        stream = source.find(math.prod(sizes) * BLOCKS_PER_OUTPUT, *own)
        dtype = attrs[output].numpy
        return draw(stream, sizes, dtype, *parameters).astype(dtype, copy=False).reshape(sizes)

    def lowered(*values: LoweredVariable | Value, **attrs: object) -> Value:
        assert lower is not None
        given, own, parameters = sort(values)
        sizes = prim.ints(given)
        count = math.prod(sizes)
        stream = source.lower(count * BLOCKS_PER_OUTPUT, *own)
        return prim.reshape(lower(stream, count, attrs[output], *parameters), sizes)

    shape_types = dict.fromkeys(("T", "S", "Tshape", "shape_dtype", "Tseed"), INDICES)
    define_op(
        name,
        inputs,
        f"output: {output}",
        attrs,
        shape_types | types,
        shape=shape,
        kernel=kernel,
        lower=lower and lowered,
        differentiable="gradient" in members,
        **source.flags,
        **members,
    )


def _plain(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda stream, shape, dtype: philox.sample(stream, math.prod(shape), convert, dtype)


def _truncated(stream: Philox, shape: Sequence[int], dtype: np.dtype) -> Array:
    return sampling.truncated_normal(stream, math.prod(shape), dtype)


def _between(
    stream: Philox, shape: Sequence[int], dtype: np.dtype, low: Array, high: Array
) -> Array:
    if low.ndim or high.ndim:
        raise ValueError(f"minval and maxval must be scalars, not {low.shape} and {high.shape}")
    if math.prod(shape) and low >= high:
        raise ValueError(f"Need minval < maxval, got {low} >= {high}")
    unsigned = np.dtype(f"u{dtype.itemsize}")
    words = philox.sample(stream, math.prod(shape), philox.integers, unsigned)
    return words % (high - low).astype(unsigned) + low.astype(unsigned)


_UNIFORM = _plain(philox.uniform), random_bits.uniform
_NORMAL = _plain(philox.normal), random_bits.normal
_FULL = _plain(philox.integers), random_bits.integers
_BETWEEN = _between, random_bits.between
_LIMITS = ", minval: dtype, maxval: dtype"


def _every_source(
    names: tuple[Any, ...],
    rules: Sequence[Callable[..., Any]],
    default: str,
    types: frozenset[DType],
    rest: str = "",
) -> None:
    """One distribution with its own state, from a seed, and from a variable; and from a key."""
    own, seeded, stateful = names
    dtype, allowed = f"dtype: type = {default}", {"dtype": types}
    if own:
        _define(own, "shape: T", f"{_SEEDS}, dtype: type", allowed, _OWN, *rules)
    attrs = f"{dtype}, T: type = int32, {_SEED_TYPE}"
    _define(seeded, f"shape: T, seed: Tseed{rest}", attrs, allowed, _SEED, *rules)
    attrs = f"{dtype}, Tshape: type = int32"
    _define(f"{seeded}V2", f"shape: Tshape, {_KEYED}{rest}", attrs, allowed, _KEY, *rules)
    inputs = f"resource: resource, algorithm: int64, shape: shape_dtype{rest}"
    _define(stateful, inputs, f"{dtype}, shape_dtype: type = int64", allowed, _VARIABLE, *rules)


_every_source(
    ("RandomUniform", "StatelessRandomUniform", "StatefulUniform"), _UNIFORM, "float32", FLOATS
)
_every_source(
    ("RandomStandardNormal", "StatelessRandomNormal", "StatefulStandardNormalV2"),
    _NORMAL,
    "float32",
    FLOATS,
)
_every_source(
    ("TruncatedNormal", "StatelessTruncatedNormal", "StatefulTruncatedNormal"),
    [_truncated],
    "float32",
    FLOATS,
)
_every_source(
    (None, "StatelessRandomUniformFullInt", "StatefulUniformFullInt"), _FULL, "uint64", _WORDS
)
_every_source(
    (None, "StatelessRandomUniformInt", "StatefulUniformInt"), _BETWEEN, "int64", _WORDS, _LIMITS
)
_define(
    "RandomUniformInt",
    "shape: T, minval: Tout, maxval: Tout",
    _SEEDS,
    {"Tout": INDICES},
    _OWN,
    *_BETWEEN,
    output="Tout",
)


def _by_rejection(draw: Callable[..., Any]) -> Callable[..., Any]:
    def drawn(
        stream: Philox, shape: Sequence[int], dtype: np.dtype | None, *parameters: Array
    ) -> Array:
        return sampling.for_each_parameter(lambda *each: draw(stream, *each), shape, *parameters)

    return drawn


def _gamma_gradient(node: Application, upstream: Tensor) -> Gradients:
    slope = upstream * raw.RandomGammaGrad(
        array.broadcast_to(node.alpha, array.shape(upstream)), node.output
    )
    samples = array.range(array.rank(upstream) - array.rank(node.alpha))
    return [None] * (len(node.inputs) - 1) + [raw.Sum(slope, samples)]


def _bounded(stream: Philox, shape: Sequence[int], dtype: np.dtype, *parameters: Array) -> Array:
    def draw(*each: Array) -> Array:
        count = math.prod(np.broadcast_shapes(*(parameter.shape for parameter in parameters)))
        repeats = len(each[0]) // max(count, 1)
        return sampling.bounded_normal(stream, repeats, *(x[:: repeats or 1] for x in each))

    return sampling.for_each_parameter(draw, shape, *parameters)


def _bounded_gradient(node: Application, upstream: Tensor) -> Gradients:
    """Moves a sample so that it keeps its quantile between the limits."""
    low, high, z = ((x - node.means) / node.stddevs for x in (*node.inputs[4:], node.output))
    low, high = (raw.Minimum(raw.Maximum(limit, -1e3), 1e3) for limit in (low, high))
    above = raw.Erfc(z * math.sqrt(0.5)), *(raw.Erfc(x * math.sqrt(0.5)) for x in (low, high))
    quantile = (above[1] - above[0]) / (above[1] - above[2])
    by_low = raw.Exp((z * z - low * low) / 2) * (1 - quantile)
    by_high = raw.Exp((z * z - high * high) / 2) * quantile
    slopes = 1 - by_low - by_high, z - low * by_low - high * by_high, by_low, by_high
    gradients = []
    for parameter, slope in zip(node.inputs[2:], slopes, strict=True):
        axes = raw.BroadcastGradientArgs(array.shape(parameter), array.shape(upstream))[0]
        gradients.append(array.reshape(raw.Sum(upstream * slope, axes), array.shape(parameter)))
    return None, None, *gradients


_gamma, _poisson, _binomial = map(
    _by_rejection,  # type: ignore[arg-type]
    (sampling.gamma, sampling.poisson, sampling.binomial),
)
_define(
    "RandomGamma",
    "shape: S, alpha: T",
    _SEEDS,
    {"T": FLOATS},
    _OWN,
    _gamma,
    output="T",
    appends=True,
    gradient=_gamma_gradient,
)
_define(
    "StatelessRandomGammaV2",
    "shape: T, seed: Tseed, alpha: dtype",
    _SEED_TYPE,
    {"dtype": FLOATS},
    _SEED,
    _gamma,
    gradient=_gamma_gradient,
)
_define(
    "StatelessRandomGammaV3",
    f"shape: shape_dtype, {_KEYED}, alpha: dtype",
    "shape_dtype: type = int32",
    {"dtype": FLOATS},
    _KEY,
    _gamma,
    gradient=_gamma_gradient,
)
_define(
    "RandomPoissonV2",
    "shape: S, rate: R",
    f"{_SEEDS}, R: type = float64, dtype: type = int64",
    {"R": _COUNTS, "dtype": _COUNTS},
    _OWN,
    _poisson,
    appends=True,
)
_define(
    "StatelessRandomPoisson",
    "shape: T, seed: Tseed, lam: Rtype",
    f"dtype: type, {_SEED_TYPE}",
    {"Rtype": _COUNTS, "dtype": _COUNTS},
    _SEED,
    _poisson,
)
_TRIALS = "T: type = float64, dtype: type = int64"
_define(
    "StatelessRandomBinomial",
    "shape: S, seed: Tseed, counts: T, probs: T",
    f"{_SEED_TYPE}, {_TRIALS}",
    {"T": _COUNTS, "dtype": _COUNTS},
    _SEED,
    _binomial,
)
_define(
    "StatelessParameterizedTruncatedNormal",
    "shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype",
    _SEED_TYPE,
    {"dtype": FLOATS},
    _SEED,
    _bounded,
    gradient=_bounded_gradient,
)


@op(
    "StatefulRandomBinomial",
    "resource: resource, algorithm: int64, shape: S, counts: T, probs: T",
    "output: dtype",
    _TRIALS,
    S=INDICES,
    T=_COUNTS,
    dtype=_COUNTS,
)
class StatefulRandomBinomial:
    effects = True
    differentiable = False

    def shape(
        resource: Tensor, algorithm: Tensor, shape: Tensor, counts: Tensor, probs: Tensor
    ) -> InferredShape:
        return vector(shape, "shape")

    def kernel(
        resource: Array, algorithm: Array, shape: Array, *parameters: Array, dtype: DType
    ) -> Array:
        # TensorFlow reserves this much, for 100 tries at each result.
        reserved = 50 * (math.prod(shape.tolist()) + 3 * np.broadcast(*parameters).size)
        stream = _from_variable(reserved * BLOCKS_PER_OUTPUT, resource, algorithm)
        with np.errstate(all="ignore"):
            return _binomial(stream, shape.tolist(), None, *parameters).astype(dtype.numpy)


@op("RngReadAndSkip", "resource: resource, alg: int32, delta: uint64", "value: int64")
class RngReadAndSkip:
    effects = True
    differentiable = False

    def shape(resource: Tensor, alg: Tensor, delta: Tensor) -> InferredShape:
        scalar(alg, "alg")
        scalar(delta, "delta")
        return [3]

    def lower(resource: LoweredVariable, alg: Value, delta: Value) -> Value:
        before = resource.read()
        _lower_variable(delta * BLOCKS_PER_OUTPUT, resource, alg)
        return prim.slice(before, [0], [3])


@op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed",
    "key: uint64, counter: uint64",
    _SEED_TYPE,
    Tseed=INDICES,
)
class StatelessRandomGetKeyCounter:
    differentiable = False

    def shape(seed: Tensor) -> InferredShapes:
        vector(seed, "seed", 2)
        return [1], [2]

    def kernel(seed: Array) -> Sequence[Array]:
        state = Philox.from_stateless_seed(seed).state()
        return state[2:], state[:2]

    def lower(seed: Value) -> Sequence[Value]:
        return random_bits.scrambled(seed)


@op("StatelessRandomGetAlg", "", "alg: int32")
class StatelessRandomGetAlg:
    differentiable = False

    def shape() -> InferredShape:
        return []

    def lower() -> Value:
        return prim.constant(_PHILOX[0], dtypes.int32)


@op(
    "StatelessRandomGetKeyCounterAlg",
    "seed: Tseed",
    "key: uint64, counter: uint64, alg: int32",
    _SEED_TYPE,
    Tseed=INDICES,
)
class StatelessRandomGetKeyCounterAlg:
    differentiable = False

    def shape(seed: Tensor) -> InferredShapes:
        return *StatelessRandomGetKeyCounter.shape(seed), []

    def lower(seed: Value) -> Sequence[Value]:
        return *random_bits.scrambled(seed), StatelessRandomGetAlg.lower()


def _shuffled(value: Array, find: Callable[[int], Philox]) -> Array:
    if value.size <= 1 or len(value) <= 1:
        return value
    return value[philox.permutation(find((len(value) + 2) // 4), len(value))]


@op("RandomShuffle", "value: T", "output: T", _SEEDS)
class RandomShuffle:
    state = seeds.new_state

    def shape(value: Tensor) -> InferredShape:
        return value.shape

    def kernel(value: Array, state: Array) -> Array:
        return _shuffled(value, lambda blocks: seeds.reserve(state, blocks))


@op("StatelessShuffle", f"value: T, {_KEYED}", "output: T")
class StatelessShuffle:
    def shape(value: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> InferredShape:
        vector(key, "key", 1)
        return value.shape

    def kernel(value: Array, *stream: Array) -> Array:
        return _shuffled(value, lambda blocks: _from_key(blocks, *stream))


def _classes_shape(logits: Tensor, num_samples: Tensor, *seed: Tensor) -> InferredShape:
    count = scalar(num_samples, "num_samples")
    require_sizes([count], "num_samples")
    for tensor in seed:
        vector(tensor, "seed", 2)
    return [logits.shape.with_rank(2)[0], count]


@op(
    "Multinomial",
    "logits: T, num_samples: int32",
    "output: output_dtype",
    f"{_SEEDS}, output_dtype: type = int64",
    T=REALS,
    output_dtype=INDICES,
)
class Multinomial:
    differentiable = False
    state = seeds.new_state
    shape = _classes_shape

    def kernel(logits: Array, num_samples: Array, state: Array, *, output_dtype: DType) -> Array:
        count = int(num_samples)
        stream = seeds.reserve(state, len(logits) * -(-count // 4) * 8 * BLOCKS_PER_OUTPUT)
        return sampling.categorical(stream, logits, count).astype(output_dtype.numpy)


@op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32, seed: Tseed",
    "output: output_dtype",
    f"{_SEED_TYPE}, output_dtype: type = int64",
    T=REALS,
    Tseed=INDICES,
    output_dtype=INDICES,
)
class StatelessMultinomial:
    differentiable = False
    shape = _classes_shape

    def kernel(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType) -> Array:
        stream = Philox.from_stateless_seed(seed)
        return sampling.categorical(stream, logits, int(num_samples)).astype(output_dtype.numpy)
