"""The fused LSTM and GRU ops of TensorFlow 1, with their gradient ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS
from thinflow.core.graph import Application
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients
from thinflow.ops.common.composed import composed, scan_steps
from thinflow.ops.functions import array

_TYPES = {"T": FLOATS}
_PARAMETERS = "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T"
_GATES = "i: T, cs: T, f: T, o: T, ci: T, co: T"
_PEEPHOLE = "use_peephole: bool = False"
_CELL = f"forget_bias: float = 1.0, cell_clip: float = 3.0, {_PEEPHOLE}"


def _swapped(gates: Sequence[Tensor], order: str) -> list[Tensor]:
    """Changes between the order of the gates in a weight matrix and i, c, f, o, either way."""
    return [gates["icfo".index(gate)] for gate in order]


def _cell(
    logits: Tensor,
    before: Tensor,
    peepholes: Sequence[Tensor],
    order: str,
    use_peephole: bool,
    cell_clip: float,
    forget_bias: float = 0.0,
) -> list[Tensor]:
    """One step of an LSTM from the inputs of its gates and its cell state `before`."""
    i, candidate, f, o = _swapped(array.split(logits, 4, 1), order)
    if use_peephole:
        i, f = i + before * peepholes[0], f + before * peepholes[1]
    i, f, candidate = raw.Sigmoid(i), raw.Sigmoid(f + forget_bias), raw.Tanh(candidate)
    state = candidate * i + before * f
    if cell_clip > 0:
        state = raw.ClipByValue(state, -cell_clip, cell_clip)
    o = raw.Sigmoid(o + state * peepholes[2] if use_peephole else o)
    squashed = raw.Tanh(state)
    return [i, state, f, o, candidate, squashed, squashed * o]


def _cell_gradient(
    before: Tensor,
    peepholes: Sequence[Tensor],
    gates: Sequence[Tensor],
    by_state: Tensor,
    by_h: Tensor,
    order: str,
    use_peephole: bool,
) -> list[Tensor]:
    """The gradients of the earlier state, the gates' inputs and the three peepholes.

    As in TensorFlow, they pass through the clipping of the state as if there were none.
    """
    i, state, f, o, candidate, squashed = gates
    by_o = raw.SigmoidGrad(o, by_h * squashed)
    by_state = by_state + raw.TanhGrad(squashed, by_h * o)
    if use_peephole:
        by_state += by_o * peepholes[2]
    by_i, by_f = raw.SigmoidGrad(i, by_state * candidate), raw.SigmoidGrad(f, by_state * before)
    by_candidate = raw.TanhGrad(candidate, by_state * i)
    by_logits = array.concat(_swapped([by_i, by_candidate, by_f, by_o], order), 1)
    if not use_peephole:
        return [by_state * f, by_logits, *map(raw.ZerosLike, peepholes)]
    by_before = by_state * f + by_i * peepholes[0] + by_f * peepholes[1]
    products = by_i * before, by_f * before, by_o * state
    return [by_before, by_logits, *(raw.Sum(each, 0) for each in products)]


@composed("LSTMBlockCell", _PARAMETERS, f"{_GATES}, h: T", _CELL, _TYPES)
def _lstm_cell(
    x: Tensor, before: Tensor, h: Tensor, w: Tensor, *others: Tensor, T: Any, **options: Any
) -> list[Tensor]:
    logits = raw.BiasAdd(raw.MatMul(array.concat([x, h], 1), w), others[3])
    return _cell(logits, before, others[:3], "icfo", **options)


@composed(
    "LSTMBlockCellGrad",
    f"{_PARAMETERS}, {_GATES}, cs_grad: T, h_grad: T",
    "cs_prev_grad: T, dicfo: T, wci_grad: T, wcf_grad: T, wco_grad: T",
    "use_peephole: bool",
    _TYPES,
)
def _lstm_cell_gradient(*inputs: Tensor, use_peephole: bool) -> list[Tensor]:
    by_state, by_h = inputs[14:]
    return _cell_gradient(
        inputs[1], inputs[4:7], inputs[8:14], by_state, by_h, "icfo", use_peephole
    )


def over_time(x: Tensor, matrix: Tensor, transposed: bool = False) -> Tensor:
    """The product of each step of `[time, batch, features]` with a matrix, as one product."""
    return raw.BatchMatMulV2(x, matrix, adj_y=transposed)


def _padded(rows: Tensor, like: Tensor) -> Tensor:
    """`rows`, with zeros for the times after the last step."""
    padded = raw.Pad(rows, [[0, array.shape(like)[0] - array.shape(rows)[0]], [0, 0], [0, 0]])
    return raw.EnsureShape(padded, shape=like.shape.with_rank(3)[:2] + rows.shape[2:])


def _block(suffix: str, order: str, attrs: str) -> None:
    """Defines the op for a whole sequence, and its gradient op."""

    def gradient(node: Application, *upstreams: Tensor | None) -> Gradients:
        by_state, by_h = (
            raw.ZerosLike(node.outputs[index]) if upstreams[index] is None else upstreams[index]
            for index in (1, 6)
        )
        backward = getattr(raw, f"BlockLSTMGrad{suffix}")
        inputs = *node.inputs, *node.outputs, by_state, by_h
        return None, *backward(*inputs, use_peephole=node.use_peephole)

    inputs, gates = f"seq_len_max: int64, {_PARAMETERS}", f"{_GATES}, h: T"

    @composed(f"BlockLSTM{suffix}", inputs, gates, attrs, _TYPES, gradient=gradient)
    def forward(length: Tensor, x: Tensor, *others: Tensor, T: Any, **options: Any) -> list[Tensor]:
        first_state, first_h, w, *peepholes, b = others
        width = array.shape(x)[2]
        from_x, recurrent = over_time(x, w[:width]) + b, w[width:]

        def step(time: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            logits = raw.GatherV2(from_x, time, 0) + raw.MatMul(carried[1], recurrent)
            results = _cell(logits, carried[0], peepholes, order, **options)
            return [results[1], results[6]], results

        count = raw.Cast(length, DstT=dtypes.int32)
        _, stacked = scan_steps(count, step, [first_state, first_h], [first_h] * 7)
        return [_padded(rows, x) for rows in stacked]

    @composed(
        f"BlockLSTMGrad{suffix}",
        f"{inputs}, {gates}, cs_grad: T, h_grad: T",
        "x_grad: T, cs_prev_grad: T, h_prev_grad: T, w_grad: T, wci_grad: T, wcf_grad: T, "
        "wco_grad: T, b_grad: T",
        "use_peephole: bool",
        _TYPES,
    )
    def backward(length: Tensor, x: Tensor, *others: Tensor, use_peephole: bool) -> list[Tensor]:
        (first_state, first_h, w, *peepholes, _), gates = others[:7], others[7:13]
        h, by_states, by_hs = others[13:]
        count, width = raw.Cast(length, DstT=dtypes.int32), array.shape(x)[2]
        states = array.concat([first_state[None], gates[1]], 0)
        recurrent = w[width:]

        def step(time: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            before, by_state, by_h, *now = (
                raw.GatherV2(each, time, 0) for each in (states, by_states, by_hs, *gates)
            )
            by_state, by_h = by_state + carried[0], by_h + carried[1]
            by_before, by_logits, *by_peepholes = _cell_gradient(
                before, peepholes, now, by_state, by_h, order, use_peephole
            )
            sums = map(raw.AddV2, carried[2:], by_peepholes)
            by_h = raw.MatMul(by_logits, recurrent, transpose_b=True)
            return [by_before, by_h, *sums], [by_logits]

        zeros = [raw.ZerosLike(each) for each in (first_state, first_h, *peepholes)]
        last, (rows,) = scan_steps(count, step, zeros, [array.tile(first_h, [1, 4])], reverse=True)
        by_logits = _padded(rows, x)
        seen = array.concat([x, array.concat([first_h[None], h], 0)[:-1]], 2)
        by_w = raw.Einsum([seen, by_logits], equation="tbi,tbo->io")
        by_x = over_time(by_logits, w[:width], transposed=True)
        return [by_x, *last[:2], by_w, *last[2:], raw.Sum(by_logits, [0, 1])]


_block("", "icfo", _CELL)
_block("V2", "ifco", f"cell_clip: float = 0.0, {_PEEPHOLE}")

_GRU = "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T"


@composed("GRUBlockCell", _GRU, "r: T, u: T, c: T, h: T", "", _TYPES)
def _gru_cell(
    x: Tensor, h: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> list[Tensor]:
    gates = raw.Sigmoid(raw.BiasAdd(raw.MatMul(array.concat([x, h], 1), w_ru), b_ru))
    reset, update = array.split(gates, 2, 1)
    candidate = raw.Tanh(raw.BiasAdd(raw.MatMul(array.concat([x, h * reset], 1), w_c), b_c))
    return [reset, update, candidate, update * (h - candidate) + candidate]


@composed(
    "GRUBlockCellGrad",
    f"{_GRU}, r: T, u: T, c: T, d_h: T",
    "d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T",
    "",
    _TYPES,
)
def _gru_cell_gradient(
    x: Tensor, h: Tensor, w_ru: Tensor, w_c: Tensor, *others: Tensor
) -> list[Tensor]:
    reset, update, candidate, upstream = others[2:]
    width = array.shape(x)[1]
    by_candidate = raw.TanhGrad(candidate, upstream * (1 - update))
    by_second = raw.MatMul(by_candidate, w_c, transpose_b=True)
    by_reset = raw.SigmoidGrad(reset, by_second[:, width:] * h)
    by_gates = array.concat([by_reset, raw.SigmoidGrad(update, upstream * (h - candidate))], 1)
    by_first = raw.MatMul(by_gates, w_ru, transpose_b=True)
    by_h = by_first[:, width:] + by_second[:, width:] * reset + upstream * update
    return [by_first[:, :width] + by_second[:, :width], by_h, by_candidate, by_gates]
