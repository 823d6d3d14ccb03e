"""The ops that LiteRT has as one operator, which its delegates and its quantizer know.

A rule takes an op's attributes and inputs. It gives the results, or `None` to leave the op to its
usual lowering.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.litert.rules import builtin, no_bias
from thinflow.compiler.litert.text import Option
from thinflow.core import dtypes
from thinflow.core.opdef import Attrs
from thinflow.core.shapes import normalize_axis
from thinflow.ops.nn.sliding import Sliding, sliding, spatial_entries

Rule = Callable[..., Value | Sequence[Value] | None]
RULES: dict[str, Rule] = {}


def _fuses(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _indices(numbers: Sequence[object] | Dim) -> Value:
    return prim.constant(numbers, dtypes.int32)


def _of_floats(name: str, **options: Option) -> Rule:
    def rule(attrs: Attrs, *inputs: Value) -> Value | None:
        shape = prim.broadcast_shapes(*(x.shape for x in inputs))
        return builtin(name, inputs, shape, **options) if inputs[0].dtype.is_floating else None

    return rule


for _op, _name in (
    ("Relu", "relu"),
    ("Relu6", "relu6"),
    ("Elu", "elu"),
    ("Sigmoid", "logistic"),
    ("LogSoftmax", "log_softmax"),
    ("Rsqrt", "rsqrt"),
    ("Sign", "sign"),
    ("SquaredDifference", "squared_difference"),
):
    RULES[_op] = _of_floats(_name)
RULES["Softmax"] = _of_floats("softmax", beta=1.0)
RULES["LeakyRelu"] = lambda attrs, x: builtin("leaky_relu", [x], alpha=float(attrs["alpha"]))
for _op, _name in (("FloorDiv", "floor_div"), ("FloorMod", "floor_mod")):
    RULES[_op] = lambda attrs, x, y, name=_name: builtin(
        name, [x, y], prim.broadcast_shapes(x.shape, y.shape)
    )


@_fuses("Mean")
def _mean(attrs: Attrs, x: Value, axes: Value) -> Value | None:
    chosen = sorted({normalize_axis(axis, x.ndim) for axis in prim.static(axes).ravel().tolist()})
    if not chosen or not x.dtype.is_floating:
        return None
    keep = attrs["keep_dims"]
    shape = [
        1 if n in chosen else size for n, size in enumerate(x.shape) if keep or n not in chosen
    ]
    return builtin("mean", [x, _indices(chosen)], shape, keep_dims=keep)


def _position(name: str) -> Rule:
    def rule(attrs: Attrs, x: Value, dimension: Value) -> Value:
        axis = normalize_axis(prim.ints(dimension), x.ndim)
        shape = *x.shape[:axis], *x.shape[axis + 1 :]
        return builtin(name, [x, _indices(axis)], shape, attrs["output_type"])

    return rule


RULES.update(ArgMax=_position("arg_max"), ArgMin=_position("arg_min"))


@_fuses("TopKV2")
def _top(attrs: Attrs, x: Value, k: Value) -> list[Value]:
    count = prim.ints(k)
    values, places = (
        builtin("topk_v2", [x, _indices(count)], (*x.shape[:-1], count), dtype, result=number)
        for number, dtype in enumerate((x.dtype, dtypes.int32))
    )
    return [values, prim.convert(places, attrs["index_type"])]


def gather(table: Value, indices: Value, axis: int, batch_dims: int) -> Value | None:
    """The interpreter checks the indices itself."""
    if batch_dims:
        return None
    axis = normalize_axis(axis, table.ndim)
    shape = *table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]
    if axis or table.scope.depth or table.ndim != 2 or not table.dtype.is_floating:
        return builtin("gather", [table, indices], shape, axis=axis, batch_dims=0)
    # Only this operator can have its table quantized.
    ids = prim.reshape(prim.convert(indices, dtypes.int32), [indices.size])
    rows = builtin("embedding_lookup", [ids, table], (ids.size, table.shape[1]), table.dtype)
    return prim.reshape(rows, shape)


RULES["GatherV2"] = lambda attrs, table, indices, axis: gather(
    table, indices, prim.ints(axis), attrs["batch_dims"]
)
RULES["ResourceGather"] = lambda attrs, variable, indices: gather(
    variable.read(), indices, 0, attrs["batch_dims"]
)


def _slid(
    name: str,
    window: Sliding,
    x: Value,
    sizes: Sequence[Dim],
    channels: Dim,
    *more: Value,
    **options: Option,
) -> Value:
    """A convolution or a pooling, whose other operands are `more`."""
    x = window.inward(x)
    shape = x.shape[0], *window.places(x.shape[1:-1], sizes), channels
    if window.padding == "EXPLICIT":
        x = prim.pad(x, [(0, 0), *window.explicit, (0, 0)])
    options["padding"] = "SAME" if window.padding == "SAME" else "VALID"
    for axis, stride, dilation in zip(
        "dhw"[-len(sizes) :], window.strides, window.dilations, strict=True
    ):
        options[f"stride_{axis}"] = stride
        if more:
            options[f"dilation_{axis}_factor"] = dilation
    return window.outward(builtin(name, [x, *more], shape, **options))


@_fuses("Conv2D", "Conv3D")
def _convolution(attrs: Attrs, x: Value, filter: Value) -> Value | None:
    *sizes, _, count = filter.shape
    if not x.dtype.is_floating:
        return None
    filter = prim.transpose(filter, (3, 0, 1, 2)) if x.ndim == 4 else filter
    window = sliding(x.ndim, attrs)
    return _slid(f"conv_{len(sizes)}d", window, x, sizes, count, filter, no_bias(count, x))


@_fuses("DepthwiseConv2dNative")
def _depthwise(attrs: Attrs, x: Value, filter: Value) -> Value:
    *sizes, channels, each = filter.shape
    more = prim.reshape(filter, (1, *sizes, channels * each)), no_bias(channels * each, x)
    window = sliding(4, attrs)
    return _slid(
        "depthwise_conv_2d", window, x, sizes, channels * each, *more, depth_multiplier=int(each)
    )


@_fuses("Conv2DBackpropInput")
def _transposed_convolution(attrs: Attrs, sizes: Value, filter: Value, x: Value) -> Value | None:
    window, x = sliding(4, attrs), sliding(4, attrs).inward(x)
    plain = set(window.dilations) == {1} and window.padding != "EXPLICIT" and sizes.shape == (4,)
    if not plain or window.split(prim.ints(sizes))[2] != filter.shape[2]:
        return None
    batch, space, channels = window.split(prim.ints(sizes))
    shape = batch, *space, channels
    operands = [_indices(shape), prim.transpose(filter, (2, 0, 1, 3)), x, no_bias(channels, x)]
    steps = dict(zip(("stride_h", "stride_w"), window.strides, strict=True))
    result = builtin("transpose_conv", operands, shape, x.dtype, padding=window.padding, **steps)
    return window.outward(result)


def _pooling(name: str) -> Rule:
    def rule(attrs: Attrs, x: Value) -> Value | None:
        first, size = attrs["data_format"].startswith("NC"), attrs["ksize"]
        over_channels = size[0] != 1 or size[1 if first else 3] != 1
        if over_channels or attrs["padding"] == "EXPLICIT" or not x.dtype.is_floating:
            return None
        window, (height, width) = sliding(4, attrs), spatial_entries(size, "ksize", 4, first)
        channels = x.shape[1 if first else -1]
        return _slid(
            name, window, x, (height, width), channels, filter_height=height, filter_width=width
        )

    return rule


RULES.update(MaxPool=_pooling("max_pool_2d"), AvgPool=_pooling("average_pool_2d"))


def _resizing(name: str) -> Rule:
    def rule(attrs: Attrs, x: Value, size: Value) -> Value:
        x = prim.convert(x, attrs.output_dtypes[0])
        grid = {key: attrs[key] for key in ("align_corners", "half_pixel_centers")}
        return builtin(name, [x, size], (x.shape[0], *prim.ints(size), x.shape[3]), **grid)

    return rule


RULES["ResizeBilinear"] = _resizing("resize_bilinear")
RULES["ResizeNearestNeighbor"] = _resizing("resize_nearest_neighbor")
