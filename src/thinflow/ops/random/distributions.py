"""Random ops. Each pairs a way to find a Philox stream with a distribution to draw from it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.common.sizes import require_sizes, scalar, vector
from thinflow.ops.functions import array
from thinflow.ops.random import philox, random_bits, sampling
from thinflow.ops.random.bounded import bounded_normal
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.seeds import BLOCKS_PER_OUTPUT
from thinflow.ops.random.sources import (
    KEY,
    KEYED,
    OWN,
    PHILOX,
    SEED,
    SEED_TYPE,
    SEEDS,
    VARIABLE,
    Source,
    from_variable,
    lower_variable,
)

_WORDS = INDICES | {dtypes.uint32, dtypes.uint64}
_COUNTS = FLOATS | INDICES
# From this many results an eager call is compiled: drawn at once, and drawn by rejection. NumPy
# takes a millisecond for the rounds of even a few dozen rejections.
_MANY, _MANY_BY_REJECTION = 1 << 16, 1 << 4


def _lower_flat(stream: random_bits.Stream, sizes: Value, *rest: Any) -> list[Value]:
    *parameters, lower, dtype, group = rest
    first, *others = prim.ints(sizes)
    return [lower(stream, [first * group, *others], dtype, *parameters)]


def _draw_compiled(
    lower: Callable[..., Value],
    stream: Philox,
    sizes: tuple[int, ...],
    dtype: DType,
    parameters: list[Array],
) -> Array | None:
    """The axes that the parameters lack become one, so that a compiled form serves every rank."""
    lacking = len(sizes) - max((each.ndim for each in parameters), default=0)
    if lacking < 0:
        return None
    # Drawing fuses into one kernel only if the count is known to be of whole blocks.
    count, group = math.prod(sizes[:lacking]), 4 if lacking == len(sizes) else 1
    flat = np.array([-(-count // group), *sizes[lacking:]], np.int64)
    found = random_bits.draw_compiled(
        _lower_flat, stream, [flat, *parameters], [dtype], lower, dtype, group
    )
    return found[0][:count].reshape(sizes) if found else None


def _define(
    name: str,
    inputs: str,
    attrs: str,
    types: dict[str, Any],
    source: Source,
    draw: Callable[..., Any],
    lower: Callable[..., Any] | None = None,
    *,
    output: str = "dtype",
    appends: bool = False,
    compile_results_from: int = _MANY,
    **members: object,
) -> None:
    """`draw(stream, shape, dtype, *parameters)` gives the result, as `lower` does in primitives.

    The parameters are the inputs that are neither `shape` nor the source's. With `appends`, the
    shape of the first is added to `shape`. Eager calls with enough results use `lower` too.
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
        if lower is not None and math.prod(sizes) >= compile_results_from:
            found = _draw_compiled(lower, stream, sizes, attrs[output], parameters)
            if found is not None:
                return found
        dtype = attrs[output].numpy
        return draw(stream, sizes, dtype, *parameters).astype(dtype, copy=False).reshape(sizes)

    def lowered(*values: LoweredVariable | Value, **attrs: object) -> Value:
        assert lower is not None
        given, own, parameters = sort(values)
        sizes = [*prim.ints(given), *(parameters[0].shape if appends else ())]
        stream = source.lower(math.prod(sizes) * BLOCKS_PER_OUTPUT, *own)
        return prim.reshape(lower(stream, sizes, attrs[output], *parameters), sizes)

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
        _define(own, "shape: T", f"{SEEDS}, dtype: type", allowed, OWN, *rules)
    attrs = f"{dtype}, T: type = int32, {SEED_TYPE}"
    _define(seeded, f"shape: T, seed: Tseed{rest}", attrs, allowed, SEED, *rules)
    attrs = f"{dtype}, Tshape: type = int32"
    _define(f"{seeded}V2", f"shape: Tshape, {KEYED}{rest}", attrs, allowed, KEY, *rules)
    inputs = f"resource: resource, algorithm: int64, shape: shape_dtype{rest}"
    _define(stateful, inputs, f"{dtype}, shape_dtype: type = int64", allowed, VARIABLE, *rules)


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
    (_truncated, random_bits.truncated_normal),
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
    SEEDS,
    {"Tout": INDICES},
    OWN,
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
        return bounded_normal(stream, repeats, *(x[:: repeats or 1] for x in each))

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


_GAMMA = _by_rejection(sampling.gamma), random_bits.gamma
_POISSON = _by_rejection(sampling.poisson), random_bits.poisson
_BINOMIAL = _by_rejection(sampling.binomial), random_bits.binomial
_define_by_rejection = functools.partial(_define, compile_results_from=_MANY_BY_REJECTION)
_define_by_rejection(
    "RandomGamma",
    "shape: S, alpha: T",
    SEEDS,
    {"T": FLOATS},
    OWN,
    *_GAMMA,
    output="T",
    appends=True,
    gradient=_gamma_gradient,
)
_define_by_rejection(
    "StatelessRandomGammaV2",
    "shape: T, seed: Tseed, alpha: dtype",
    SEED_TYPE,
    {"dtype": FLOATS},
    SEED,
    *_GAMMA,
    gradient=_gamma_gradient,
)
_define_by_rejection(
    "StatelessRandomGammaV3",
    f"shape: shape_dtype, {KEYED}, alpha: dtype",
    "shape_dtype: type = int32",
    {"dtype": FLOATS},
    KEY,
    *_GAMMA,
    gradient=_gamma_gradient,
)
_define_by_rejection(
    "RandomPoissonV2",
    "shape: S, rate: R",
    f"{SEEDS}, R: type = float64, dtype: type = int64",
    {"R": _COUNTS, "dtype": _COUNTS},
    OWN,
    *_POISSON,
    appends=True,
)
_define_by_rejection(
    "StatelessRandomPoisson",
    "shape: T, seed: Tseed, lam: Rtype",
    f"dtype: type, {SEED_TYPE}",
    {"Rtype": _COUNTS, "dtype": _COUNTS},
    SEED,
    *_POISSON,
)
_TRIALS = "T: type = float64, dtype: type = int64"
_define_by_rejection(
    "StatelessRandomBinomial",
    "shape: S, seed: Tseed, counts: T, probs: T",
    f"{SEED_TYPE}, {_TRIALS}",
    {"T": _COUNTS, "dtype": _COUNTS},
    SEED,
    *_BINOMIAL,
)
_define(
    "StatelessParameterizedTruncatedNormal",
    "shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype",
    SEED_TYPE,
    {"dtype": FLOATS},
    SEED,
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
        stream = from_variable(reserved * BLOCKS_PER_OUTPUT, resource, algorithm)
        draw, lower = _BINOMIAL
        if shape.prod() >= _MANY_BY_REJECTION:
            found = _draw_compiled(lower, stream, tuple(shape.tolist()), dtype, [*parameters])
            if found is not None:
                return found
        with np.errstate(all="ignore"):
            return draw(stream, shape.tolist(), None, *parameters).astype(dtype.numpy)

    def lower(
        resource: LoweredVariable, algorithm: Value, shape: Value, *parameters: Value, dtype: DType
    ) -> Value:
        sizes = prim.ints(shape)
        own = prim.broadcast_shapes(*(each.shape for each in parameters))
        reserved = 50 * (math.prod(sizes) + 3 * math.prod(own))
        stream = lower_variable(reserved * BLOCKS_PER_OUTPUT, resource, algorithm)
        return random_bits.binomial(stream, sizes, dtype, *parameters)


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
        lower_variable(delta * BLOCKS_PER_OUTPUT, resource, alg)
        return prim.slice(before, [0], [3])


@op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed",
    "key: uint64, counter: uint64",
    SEED_TYPE,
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
        return prim.constant(PHILOX[0], dtypes.int32)


@op(
    "StatelessRandomGetKeyCounterAlg",
    "seed: Tseed",
    "key: uint64, counter: uint64, alg: int32",
    SEED_TYPE,
    Tseed=INDICES,
)
class StatelessRandomGetKeyCounterAlg:
    differentiable = False

    def shape(seed: Tensor) -> InferredShapes:
        return *StatelessRandomGetKeyCounter.shape(seed), []

    def lower(seed: Value) -> Sequence[Value]:
        return *random_bits.scrambled(seed), StatelessRandomGetAlg.lower()
