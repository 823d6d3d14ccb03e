"""Max and average pooling in two and three dimensions, with their gradient ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim, same
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, REALS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import sliding, spatial_entries


class Pool:
    """The windows that a pooling op's attributes describe. Methods take channels-last values."""

    def __init__(self, rank: int, attrs: Any) -> None:
        self.window = sliding(rank, attrs)
        self.sizes = spatial_entries(attrs["ksize"], "ksize", rank, self.window.channels_first)
        for size, pair in zip(self.sizes, self.window.explicit, strict=True):
            if max(pair) >= size:
                raise ValueError(f"The padding {pair} must be smaller than the window, {size}")

    def pooled(self, shape: Any) -> list[Any]:
        batch, space, channels = self.window.split(shape)
        return self.window.join(batch, self.window.places(space, self.sizes), channels)

    def steps(self, space: Any) -> tuple[Any, Any, Any]:
        """The sizes, strides and padding, as the primitives take them."""
        return self.sizes, self.window.strides, self.window.amounts(space, self.sizes)

    def averaged(self, sums: Any, space: Sequence[Dim]) -> Value:
        """Divides by the number of real elements in each window."""
        steps = self.steps(space)
        if all(same(amount, 0) for pair in steps[2] for amount in pair):
            return sums / math.prod(self.sizes)
        return sums / prim.window("sum", prim.full([1, *space, 1], 1, sums.dtype), *steps)

    def patches(self, x: Value, fill: bool | float) -> Value:
        """`[batch, *places, taps, channels]`."""
        sizes, strides, padding = self.steps(x.shape[1:-1])
        windows = prim.unfold(prim.pad(x, [(0, 0), *padding, (0, 0)], fill), sizes, strides)
        return prim.reshape(windows, [*windows.shape[: x.ndim - 1], math.prod(sizes), x.shape[-1]])

    def at_maximum(self, x: Value, values: Value) -> Value:
        """For each window, the element of `values` at the first place where x is largest."""
        patches = self.patches(x, identity_of("max", x.dtype))
        inside = self.patches(prim.full([1, *x.shape[1:-1], 1], True, dtypes.bool), False)
        largest = prim.reduce("max", patches, [-2], keepdims=True)
        candidates = inside & (prim.eq(patches, largest) | prim.is_nan(patches))
        taps = prim.iota([patches.shape[-2], 1], 0)
        first = prim.reduce("min", prim.select(candidates, taps, patches.shape[-2]), [-2], True)
        return prim.reduce(
            "sum", prim.select(prim.eq(taps, first), self.patches(values, 0), 0), [-2]
        )


def _max(pool: Pool, x: Value) -> Value:
    return prim.window("max", x, *pool.steps(x.shape[1:-1]))


def _max_gradient(pool: Pool, x: Value, output: Value, upstream: Value) -> Value:
    return prim.window_max_gradient(x, upstream, *pool.steps(x.shape[1:-1]))


def _max_second_gradient(pool: Pool, x: Value, output: Value, upstream: Value) -> Value:
    return pool.at_maximum(x, upstream)


def _average(pool: Pool, x: Value) -> Value:
    sums = prim.window("sum", prim.widen(x), *pool.steps(x.shape[1:-1]))
    return prim.convert(pool.averaged(sums, x.shape[1:-1]), x.dtype)


def _geometry(node: Application) -> dict[str, Any]:
    """What a node passes on to its gradient op: attributes, or for a V2 op two inputs too."""
    names = ["ksize", "strides", "padding", "data_format"]
    if node.padding == "EXPLICIT":
        names.append("explicit_paddings")
    return {name: getattr(node, name) for name in names}


def _define(
    name: str,
    inputs: str,
    rank: int,
    attrs: str,
    formula: Callable[..., Any],
    pooled: tuple[bool, ...],
    gradient: Callable[..., Any],
    types: frozenset[DType] = REALS,
) -> None:
    """`pooled` says for each input, and then the output, whether it has the pooled shape.

    An op whose name ends in V2 takes `ksize` and `strides` as its last two inputs.
    """
    count, dynamic = len(pooled) - 1, name.endswith("V2")

    def shape(*tensors: Any, **attrs: Any) -> InferredShape:
        whole = tensors[0].shape.with_rank(rank)
        if dynamic:
            for key, tensor in zip(("ksize", "strides"), tensors[count:], strict=True):
                attrs[key] = vector(tensor, key, rank)
            if None in attrs["ksize"] + attrs["strides"]:
                return [None] * rank if pooled[-1] else whole
        shapes = whole, Pool(rank, attrs).pooled(whole)
        for tensor, is_pooled in zip(tensors[1:count], pooled[1:], strict=False):
            tensor.shape.assert_is_compatible_with(shapes[is_pooled])
        return shapes[pooled[-1]]

    def lower(*values: Value, **attrs: object) -> Value:
        if dynamic:
            attrs["ksize"], attrs["strides"] = ([*map(int, prim.ints(v))] for v in values[count:])
        pool = Pool(rank, attrs)
        pool.pooled(values[0].shape)
        return pool.window.outward(formula(pool, *map(pool.window.inward, values[:count])))

    def padded_gradient(node: Application, upstream: Tensor) -> Gradients:
        results = [*gradient(node, upstream, _geometry(node)), *[None] * 2 * dynamic]
        return results if len(results) > 1 else results[0]

    define_op(
        name,
        inputs + ", ksize: int32, strides: int32" * dynamic,
        "output: T",
        attrs if dynamic else f"ksize: list(int), strides: list(int), {attrs}",
        {"T": types, "TInput": types},
        shape=shape,
        lower=lower,
        gradient=padded_gradient,
        free_axes=free.images,
        compile_from=1 << 15,
    )


def _max_family(prefix: str, suffix: str, rank: int, attrs: str, explicit: str) -> None:
    def of(order: int) -> Callable[..., Any]:
        def gradient(
            node: Application, upstream: Tensor, geometry: Mapping[str, Any]
        ) -> list[Tensor]:
            x, output = node.inputs[0], node.outputs[0] if order == 0 else node.inputs[1]
            result = getattr(raw, names[2 if order == 1 else 1])(x, output, upstream, **geometry)
            return [result] if order == 0 else [raw.ZerosLike(x), raw.ZerosLike(output), result]

        return gradient

    names = [f"{prefix}{'Grad' * order}{suffix}" for order in range(3)]
    inputs = "orig_input: T, orig_output: T, grad: T"
    first = f"{explicit}, T: type = float32"
    _define(
        names[0],
        "input: T",
        rank,
        explicit + ", T: type = float32" * (rank == 4),
        _max,
        (False, True),
        of(0),
    )
    shapes = (False, True, True, False)
    if rank == 5:
        typed = "orig_input: TInput, orig_output: TInput, grad: T"
        _define(
            names[1], typed, rank, f"{first}, TInput: type = float32", _max_gradient, shapes, of(1)
        )
    else:
        _define(names[1], inputs, rank, first, _max_gradient, shapes, of(1))
    _define(names[2], inputs, rank, attrs, _max_second_gradient, (False, True, False, True), of(2))


def _average_family(name: str, input: str, rank: int, attrs: str) -> None:
    def gradient(node: Application, upstream: Tensor, geometry: Mapping[str, Any]) -> list[Tensor]:
        return [backward(array.shape_of(node.inputs[0]), upstream, **geometry)]

    def shape(orig_input_shape: Tensor, grad: Tensor, **attrs: object) -> InferredShape:
        whole = vector(orig_input_shape, "orig_input_shape", rank)
        require_sizes(whole, "orig_input_shape")
        grad.shape.assert_is_compatible_with(Pool(rank, attrs).pooled(whole))
        return whole

    def lower(orig_input_shape: Value, grad: Value, **attrs: object) -> Value:
        pool, whole = Pool(rank, attrs), prim.ints(orig_input_shape)
        if pool.pooled(whole) != list(grad.shape):
            raise ValueError(f"grad must have shape {pool.pooled(whole)}, not {list(grad.shape)}")
        space = pool.window.split(whole)[1]
        shares = pool.averaged(prim.widen(pool.window.inward(grad)), space)
        spread = prim.window_sum_gradient(shares, space, *pool.steps(space))
        return pool.window.outward(prim.convert(spread, grad.dtype))

    _define(name, f"{input}: T", rank, attrs, _average, (False, True), gradient, FLOATS)
    backward = define_op(
        f"{name}Grad",
        "orig_input_shape: int32, grad: T",
        "output: T",
        f"ksize: list(int), strides: list(int), {attrs}",
        {"T": FLOATS},
        shape=shape,
        lower=lower,
        gradient=lambda node, upstream: (None, getattr(raw, name)(upstream, **_geometry(node))),
    )


_PADDING = "padding: {'SAME', 'VALID'}"
_EXPLICIT = "padding: {'SAME', 'VALID', 'EXPLICIT'}, explicit_paddings: list(int) = []"
_LAYOUT = "data_format: {'NHWC', 'NCHW'} = 'NHWC'"
_PLANAR = f"{_PADDING}, {_LAYOUT}"
_SOLID = f"{_PADDING}, data_format: {{'NDHWC', 'NCDHW'}} = 'NDHWC'"
_max_family("MaxPool", "", 4, _PLANAR, f"{_EXPLICIT}, {_LAYOUT}")
_max_family("MaxPool", "V2", 4, _PLANAR, _PLANAR)
_max_family("MaxPool3D", "", 5, _SOLID, _SOLID)
_average_family("AvgPool", "value", 4, _PLANAR)
_average_family("AvgPool3D", "input", 5, _SOLID)

_ARGMAX = f"ksize: list(int), strides: list(int), {_PADDING}, include_batch_in_index: bool = False"


def _positions(shape: Sequence[Dim], dtype: DType, with_batch: bool) -> Value:
    """Each element's flat index, in the whole batch or in its own image."""
    counted = list(shape) if with_batch else [1, *shape[1:]]
    return prim.broadcast(prim.reshape(prim.iota([math.prod(counted)], 0, dtype), counted), shape)


@op(
    "MaxPoolWithArgmax",
    "input: T",
    "output: T, argmax: Targmax",
    f"{_ARGMAX}, Targmax: type = int64",
    T=REALS,
    Targmax=INDICES,
)
class MaxPoolWithArgmax:
    def shape(input: Tensor, **attrs: object) -> InferredShapes:
        return [Pool(4, attrs).pooled(input.shape.with_rank(4))] * 2

    def lower(input: Any, **attrs: Any) -> Sequence[Value]:
        pool = Pool(4, attrs)
        positions = _positions(input.shape, attrs["Targmax"], attrs["include_batch_in_index"])
        return _max(pool, input), pool.at_maximum(input, positions)

    def gradient(node: Application, upstream: Tensor, _: Tensor) -> Gradients:
        return raw.MaxPoolGradWithArgmax(node.input, upstream, node.argmax, **node.attrs)


@op(
    "MaxPoolGradWithArgmax",
    "input: T, grad: T, argmax: Targmax",
    "output: T",
    _ARGMAX,
    T=REALS,
    Targmax=INDICES,
)
class MaxPoolGradWithArgmax:
    def shape(input: Tensor, grad: Tensor, argmax: Tensor, **attrs: object) -> InferredShape:
        whole = input.shape.with_rank(4)
        grad.shape.merge_with(argmax.shape).assert_is_compatible_with(Pool(4, attrs).pooled(whole))
        return whole

    def lower(input: Value, grad: Value, argmax: Value, *, include_batch_in_index: bool) -> Value:
        argmax = prim.among(argmax, input.size)
        if not include_batch_in_index:
            argmax += prim.iota(argmax.shape, 0, argmax.dtype) * math.prod(input.shape[1:])
        prim.check((argmax >= 0) & (argmax < input.size), "argmax {} is outside the input", argmax)
        flat = prim.scatter("add", prim.full([input.size], 0, grad.dtype), argmax, grad)
        return prim.reshape(flat, input.shape)
