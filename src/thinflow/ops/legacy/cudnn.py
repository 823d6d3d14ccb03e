"""cuDNN's recurrent networks, on any device, so that a model trained on a GPU runs without one.

Their parameters are one vector. It has first the matrices and then the biases, each by layer and
within a layer by direction. A direction has a matrix for the input of each gate, then one for the
state of each gate, then any projection; and likewise two biases for each gate. A matrix has a row
for each unit. The gates are i, f, c, o for an LSTM, and reset, update, candidate for a GRU.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, INDICES, DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.common.composed import SizeNeeded, composed, scan_steps
from thinflow.ops.functions import array
from thinflow.ops.legacy.recurrent import over_time

_GATE_COUNTS = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
_TYPES = {"T": FLOATS}
_MODEL = (
    "rnn_mode: {'rnn_relu', 'rnn_tanh', 'lstm', 'gru'} = 'lstm', "
    "input_mode: {'linear_input', 'skip_input', 'auto_select'} = 'linear_input', "
    "direction: {'unidirectional', 'bidirectional'} = 'unidirectional', "
    "dropout: float = 0.0, seed: int = 0, seed2: int = 0"
)
_PROJECTED = f"{_MODEL}, num_proj: int = 0"
_SIZES = "num_layers: int32, num_units: int32, input_size: int32"
Size = Tensor | int


class _Model(NamedTuple):
    """The structure of a network, but for its number of layers."""

    mode: str
    directions: int
    units: Size
    projection: int
    input_size: Size

    @property
    def gates(self) -> int:
        return _GATE_COUNTS[self.mode]

    @property
    def state_size(self) -> Size:
        return self.projection or self.units

    def matrix_shapes(self, layer: int) -> list[tuple[Size, Size]]:
        """For one direction: the input's matrices as one, the state's as one, any projection."""
        inputs = self.state_size * self.directions if layer else self.input_size
        shapes = [(self.gates * self.units, width) for width in (inputs, self.state_size)]
        return shapes + [(self.projection, self.units)] * bool(self.projection)


def _model(attrs: Mapping[str, Any], units: Size, input_size: Size) -> _Model:
    if attrs["input_mode"] != "linear_input":
        raise UnimplementedError.of(
            f"The cuDNN ops do not support input_mode={attrs['input_mode']!r}, only 'linear_input'."
        )
    directions = 1 + (attrs["direction"] == "bidirectional")
    return _Model(attrs["rnn_mode"], directions, units, attrs.get("num_proj", 0), input_size)


def _pieces(params: Tensor, shapes: Sequence[Sequence[Size]]) -> Iterator[Tensor]:
    """The vector cut into tensors of these shapes. It has to hold exactly as many elements."""
    sizes = [shape[0] * shape[1] if len(shape) == 2 else shape[0] for shape in shapes]
    parts = raw.SplitV(raw.Reshape(params, [-1]), array.stack(sizes), 0, num_split=len(sizes))
    return map(array.reshape, parts, map(list, shapes))


def _step(mode: str, from_x: Tensor, from_h: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    """The next output, and for an LSTM the next cell state."""
    if mode == "lstm":
        i, f, candidate, o = array.split(from_x + from_h, 4, 1)
        cell = raw.Sigmoid(f) * state[1] + raw.Sigmoid(i) * raw.Tanh(candidate)
        return [raw.Sigmoid(o) * raw.Tanh(cell), cell]
    if mode == "gru":
        x, h = array.split(from_x, 3, 1), array.split(from_h, 3, 1)
        candidate = raw.Tanh(x[2] + raw.Sigmoid(x[0] + h[0]) * h[2])
        return [candidate + raw.Sigmoid(x[1] + h[1]) * (state[0] - candidate)]
    return [(raw.Relu if mode == "rnn_relu" else raw.Tanh)(from_x + from_h)]


def _one_way(
    mode: str,
    x: Tensor,
    first: Sequence[Tensor],
    matrices: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
) -> tuple[list[Tensor], Tensor]:
    """One direction of one layer: its last state, and its outputs. Those past a length are 0."""
    from_x = over_time(x, matrices[0], transposed=True) + biases[0]

    def step(time: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        from_h = raw.MatMul(state[0], matrices[1], transpose_b=True) + biases[1]
        following = _step(mode, raw.GatherV2(from_x, time, 0), from_h, state)
        if matrices[2:]:
            following[0] = raw.MatMul(following[0], matrices[2], transpose_b=True)
        if lengths is None:
            return following, following[:1]
        running = raw.Less(time, lengths)[:, None]
        kept = [raw.SelectV2(running, *pair) for pair in zip(following, state, strict=True)]
        return kept, [raw.SelectV2(running, following[0], 0)]

    last, (outputs,) = scan_steps(array.shape(x)[0], step, first, first[:1], reverse)
    return last, raw.EnsureShape(outputs, shape=x.shape[:2] + outputs.shape[2:])


def _network(
    x: Tensor, h: Tensor, c: Tensor, params: Tensor, lengths: Tensor | None = None, **attrs: object
) -> list[Tensor]:
    def by_time(tensor: Tensor) -> Tensor:
        return tensor if attrs.get("time_major", True) else raw.Transpose(tensor, [1, 0, 2])

    x, first = by_time(x), [by_time(each) for each in (h, c)[: 1 + (attrs["rnn_mode"] == "lstm")]]
    model = _model(attrs, array.shape(first[-1])[2], array.shape(x)[2])
    count = first[0].shape.with_rank(3)[0]
    if count is None:
        raise SizeNeeded
    if not count or count % model.directions:
        raise ValueError(f"input_h has {count} states, for {model.directions} directions a layer")
    if attrs["dropout"] and attrs["is_training"] and count > model.directions:
        raise UnimplementedError.of("The cuDNN ops do not support dropout between layers.")
    shapes = [model.matrix_shapes(index // model.directions) for index in range(count)]
    bias_shapes = [(model.gates * model.units,)] * (2 * count)
    pieces = _pieces(params, [shape for each in shapes for shape in each] + bias_shapes)
    matrices = [[next(pieces) for _ in each] for each in shapes]
    lasts, outputs = [], []
    for index in range(count):
        own = [each[index] for each in first], matrices[index], [next(pieces), next(pieces)]
        last, output = _one_way(model.mode, x, *own, lengths, index % model.directions == 1)
        lasts.append(last)
        outputs.append(output)
        if len(outputs) == model.directions:
            x, outputs = array.concat(outputs, 2), []
    states = [by_time(array.stack(list(each))) for each in zip(*lasts, strict=True)]
    unused = array.zeros([0], x.dtype)
    return [by_time(x), states[0], states[1] if states[1:] else array.zeros([], x.dtype), unused]


def _with_host_space(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    return [*_network(*inputs, **attrs), array.zeros([0], dtypes.int8)]


_INPUTS = "input: T, input_h: T, input_c: T, params: T"
_OUTPUTS = "output: T, output_h: T, output_c: T, reserve_space: T"
_TRAINING = "is_training: bool = True"
composed("CudnnRNN", _INPUTS, _OUTPUTS, f"{_MODEL}, {_TRAINING}", _TYPES)(_network)
composed(
    "CudnnRNNV2", _INPUTS, f"{_OUTPUTS}, host_reserved: int8", f"{_MODEL}, {_TRAINING}", _TYPES
)(_with_host_space)
composed(
    "CudnnRNNV3",
    f"{_INPUTS}, sequence_lengths: int32",
    f"{_OUTPUTS}, host_reserved: int8",
    f"{_PROJECTED}, {_TRAINING}, time_major: bool = True",
    _TYPES,
)(_with_host_space)


@composed(
    "CudnnRNNParamsSize",
    _SIZES,
    "params_size: S",
    f"T: type, S: type, {_PROJECTED}",
    {**_TYPES, "S": INDICES},
    differentiable=False,
)
def _size(
    layers: Tensor, units: Tensor, input_size: Tensor, *, S: DType, **attrs: object
) -> Tensor:
    layers, units, input_size = (raw.Cast(each, DstT=S) for each in (layers, units, input_size))
    model = _model(attrs, units, input_size)
    first, later = (sum(a * b for a, b in model.matrix_shapes(layer)) for layer in (0, 1))
    total = first + (layers - 1) * later + layers * 2 * model.gates * units
    return raw.Reshape(total * model.directions, [1])


def _joined(*inputs: Any, **attrs: object) -> Tensor:
    weights, biases = inputs[3:]
    _model(attrs, *inputs[1:3])
    return array.concat([raw.Reshape(each, [-1]) for each in (*weights, *biases)], 0)


def _parted(
    layers: Tensor, units: Tensor, input_size: Tensor, params: Tensor, **attrs: Any
) -> tuple[list[Tensor], list[Tensor]]:
    model = _model(attrs, units, input_size)
    bias_count = attrs.get("num_params_biases") or attrs["num_params"]
    shapes: list[Sequence[Size]] = []
    for index in range(bias_count // (2 * model.gates)):
        for_input, for_state, *projection = model.matrix_shapes(index // model.directions)
        shapes += [(units, each[1]) for each in (for_input, for_state) for _ in range(model.gates)]
        shapes += projection
    pieces = list(_pieces(params, shapes + [(units,)] * bias_count))
    return pieces[: len(shapes)], pieces[len(shapes) :]


for _suffix, _weights, _biases, _attrs in (
    ("", "num_params", "num_params", _MODEL),
    ("V2", "num_params_weights", "num_params_biases", _PROJECTED),
):
    _parts = f"weights: {_weights}*T, biases: {_biases}*T"
    composed(
        f"CudnnRNNCanonicalToParams{_suffix}", f"{_SIZES}, {_parts}", "params: T", _attrs, _TYPES
    )(_joined)
    composed(f"CudnnRNNParamsToCanonical{_suffix}", f"{_SIZES}, params: T", _parts, _attrs, _TYPES)(
        _parted
    )
