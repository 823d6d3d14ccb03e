"""Convolutions in two and three dimensions, depthwise too, with their gradient ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import define_op
from thinflow.core.shapes import TensorShape, product
from thinflow.core.tensor import Tensor
from thinflow.core.types import InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.functions import array
from thinflow.ops.nn.sliding import Sliding, sliding


def _result_shape(window: Sliding, depthwise: bool, input: Any, filter: Any) -> list[Any]:
    batch, space, channels = window.split(input)
    if len(filter) != window.rank:
        raise ValueError(f"The filter must have rank {window.rank}, but has shape {list(filter)}")
    *sizes, inner, outputs = filter
    if any(size is not None and size == 0 for size in filter):
        raise ValueError(f"The filter must not be empty, but has shape {list(filter)}")
    if channels is not None and inner is not None:
        if channels != inner if depthwise else channels == 0 or channels % inner != 0:
            raise ValueError(
                f"The input has {channels} channels, but the filter {list(filter)} takes {inner}"
            )
        if outputs is not None and outputs % (channels // inner) != 0:
            raise ValueError(
                f"The filter's {outputs} outputs do not divide into {channels // inner} groups"
            )
    if depthwise:
        outputs = product([channels if inner is None else inner, outputs])
    return window.join(batch, window.places(space, sizes), outputs)


def _check_upstream(expected: list[Any], upstream: Sequence[Dim] | TensorShape) -> None:
    pairs = zip(expected, upstream, strict=True)
    if any(a is not None and b is not None and a != b for a, b in pairs):
        raise ValueError(f"out_backprop must have shape {expected}, but has {list(upstream)}")


def _input_shape(
    window: Sliding,
    sizes: Sequence[int | None] | None,
    filter: Any,
    upstream: Sequence[Dim] | TensorShape,
) -> list[Any]:
    """The input's shape, which a 2-D op may be told as just its height and width."""
    if sizes is None:
        return [None] * window.rank
    require_sizes(sizes, "input_sizes")
    if len(sizes) == 2 and window.rank == 4:
        return window.join(upstream[0], sizes, filter[-2])
    return list(sizes)


def _plain(filter: Value, depthwise: bool) -> Value:
    """A filter in the form that the primitives take."""
    *sizes, inner, outputs = filter.shape
    return prim.reshape(filter, [*sizes, 1, inner * outputs]) if depthwise else filter


def _family(name: str, rank: int, attrs: str, suffix: str = "", depthwise: bool = False) -> None:
    """Defines a convolution and its two gradients, each of which is the gradient of the others."""

    def ranked(tensor: Tensor) -> TensorShape:
        return tensor.shape.with_rank(rank)

    def shape(input: Tensor, filter: Tensor, **attrs: object) -> InferredShape:
        return _result_shape(sliding(rank, attrs), depthwise, ranked(input), ranked(filter))

    def lower(input: Value, filter: Value, **attrs: object) -> Value:
        window = sliding(rank, attrs)
        _result_shape(window, depthwise, input.shape, filter.shape)
        x, filter = window.inward(input), _plain(filter, depthwise)
        padding = window.amounts(x.shape[1:-1], filter.shape[:-2])
        groups = int(x.shape[-1] // filter.shape[-2])
        return window.outward(
            prim.conv(x, filter, window.strides, padding, window.dilations, groups)
        )

    def input_shape(
        input_sizes: Tensor, filter: Any, out_backprop: Any, **attrs: Any
    ) -> InferredShape:
        window, filter, upstream = sliding(rank, attrs), ranked(filter), ranked(out_backprop)
        result = _input_shape(window, vector(input_sizes, "input_sizes"), filter, upstream)
        _check_upstream(_result_shape(window, depthwise, result, filter), upstream)
        return result

    def lower_input(
        input_sizes: Value, filter: Value, out_backprop: Value, **attrs: object
    ) -> Value:
        window = sliding(rank, attrs)
        result = _input_shape(window, prim.ints(input_sizes), filter.shape, out_backprop.shape)
        _check_upstream(_result_shape(window, depthwise, result, filter.shape), out_backprop.shape)
        (_, space, channels), filter = window.split(result), _plain(filter, depthwise)
        steps = window.strides, window.amounts(space, filter.shape[:-2]), window.dilations
        groups = int(channels // filter.shape[-2])
        return window.outward(
            prim.conv_input_gradient(window.inward(out_backprop), filter, space, *steps, groups)
        )

    def filter_shape(
        input: Tensor, filter_sizes: Tensor, out_backprop: Tensor, **attrs: object
    ) -> InferredShape:
        result = vector(filter_sizes, "filter_sizes", rank)
        require_sizes(result, "filter_sizes")
        expected = _result_shape(sliding(rank, attrs), depthwise, ranked(input), result)
        _check_upstream(expected, ranked(out_backprop))
        return result

    def lower_filter(
        input: Value, filter_sizes: Value, out_backprop: Value, **attrs: object
    ) -> Value:
        window, result = sliding(rank, attrs), prim.ints(filter_sizes)
        _check_upstream(_result_shape(window, depthwise, input.shape, result), out_backprop.shape)
        x, upstream, sizes = window.inward(input), window.inward(out_backprop), result[:-2]
        steps = window.strides, window.amounts(x.shape[1:-1], sizes), window.dilations
        groups = int(x.shape[-1] // (1 if depthwise else result[-2]))
        return prim.reshape(prim.conv_filter_gradient(x, upstream, sizes, *steps, groups), result)

    def shared(node: Application) -> dict[str, Any]:
        return {key: value for key, value in node.attrs.items() if key not in ("T", "Tshape")}

    def of_input(
        node: Application, index: int, like: Tensor, filter: Tensor, upstream: Tensor
    ) -> Any:
        if not node.needs_gradient(index):
            return None
        return backprop_input(array.shape_of(like), filter, upstream, **shared(node))

    def of_filter(
        node: Application, index: int, input: Tensor, like: Tensor, upstream: Tensor
    ) -> Tensor | None:
        if not node.needs_gradient(index):
            return None
        return backprop_filter(input, array.shape_of(like), upstream, **shared(node))

    types = FLOATS | {dtypes.int32} if name == "Conv2D" else FLOATS
    forward = define_op(
        name,
        "input: T, filter: T",
        "output: T",
        attrs,
        {"T": types},
        shape=shape,
        free_axes=free.images,
        lower=lower,
        gradient=lambda node, upstream: (
            of_input(node, 0, node.input, node.filter, upstream),
            of_filter(node, 1, node.input, node.filter, upstream),
        ),
        compile_from=COMPILE_FROM,
    )
    backprop_input = define_op(
        f"{name}BackpropInput{suffix}",
        f"input_sizes: {'Tshape' if suffix else 'int32'}, filter: T, out_backprop: T",
        "output: T",
        attrs + ", Tshape: type = int32" * bool(suffix),
        {"T": types, "Tshape": INDICES},
        shape=input_shape,
        lower=lower_input,
        gradient=lambda node, upstream: (
            None,
            of_filter(node, 1, upstream, node.filter, node.out_backprop),
            forward(upstream, node.filter, **shared(node)),
        ),
        compile_from=COMPILE_FROM,
    )
    backprop_filter = define_op(
        f"{name}BackpropFilter{suffix}",
        "input: T, filter_sizes: int32, out_backprop: T",
        "output: T",
        attrs,
        {"T": FLOATS},
        shape=filter_shape,
        lower=lower_filter,
        gradient=lambda node, upstream: (
            of_input(node, 0, node.input, upstream, node.out_backprop),
            None,
            forward(node.input, upstream, **shared(node)),
        ),
        compile_from=COMPILE_FROM,
    )


COMPILE_FROM = 1 << 15
"""NumPy copies every window, so compiled code pays at smaller sizes than it does for other ops."""

_PLANAR = (
    "padding: {'SAME', 'VALID', 'EXPLICIT'}, explicit_paddings: list(int) = [], "
    "data_format: {'NHWC', 'NCHW'} = 'NHWC', dilations: list(int) = [1, 1, 1, 1]"
)
_family("Conv2D", 4, f"strides: list(int), use_cudnn_on_gpu: bool = True, {_PLANAR}")
_family("DepthwiseConv2dNative", 4, f"strides: list(int), {_PLANAR}", depthwise=True)
_family(
    "Conv3D",
    5,
    "strides: list(int), padding: {'SAME', 'VALID'}, data_format: {'NDHWC', 'NCDHW'} = 'NDHWC', "
    "dilations: list(int) = [1, 1, 1, 1, 1]",
    suffix="V2",
)
