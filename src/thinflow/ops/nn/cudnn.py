"""The recurrent ops of cuDNN, which can be traced and not run.

Keras 2 traces a second form of each LSTM and GRU with them, for TensorFlow's GPU kernels alone.
"""

from __future__ import annotations

from typing import NoReturn

from thinflow.core.dtypes import FLOATS
from thinflow.core.errors import UnimplementedError
from thinflow.core.registry import op
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes

_INPUTS = "input: T, input_h: T, input_c: T, params: T"
_OUTPUTS = "output: T, output_h: T, output_c: T, reserve_space: T"
_ATTRS = (
    "rnn_mode: string = 'lstm', input_mode: string = 'linear_input', "
    "direction: string = 'unidirectional', dropout: float = 0.0, seed: int = 0, seed2: int = 0"
)


def _shapes(input: Tensor, input_h: Tensor, rnn_mode: str, direction: str) -> list[TensorShape]:
    units = input_h.shape.with_rank(3)[2]
    width = units and units * (2 if direction == "bidirectional" else 1)
    cell = input_h.shape if rnn_mode == "lstm" else TensorShape([])
    return [input.shape.with_rank(3)[:2] + [width], input_h.shape, cell, UNKNOWN]


def _refuse() -> NoReturn:
    raise UnimplementedError.of("thinflow has no cuDNN kernels. Use Keras's LSTM or GRU layer.")


@op("CudnnRNN", _INPUTS, _OUTPUTS, f"{_ATTRS}, is_training: bool = True", T=FLOATS)
class CudnnRNN:
    def shape(
        input: Tensor,
        input_h: Tensor,
        input_c: Tensor,
        params: Tensor,
        *,
        rnn_mode: str,
        direction: str,
    ) -> InferredShapes:
        return _shapes(input, input_h, rnn_mode, direction)

    def kernel(input: Array, input_h: Array, input_c: Array, params: Array) -> NoReturn:
        _refuse()


@op(
    "CudnnRNNV3",
    f"{_INPUTS}, sequence_lengths: int32",
    f"{_OUTPUTS}, host_reserved: int8",
    f"{_ATTRS}, num_proj: int = 0, is_training: bool = True, time_major: bool = True",
    T=FLOATS,
)
class CudnnRNNV3:
    def shape(
        input: Tensor,
        input_h: Tensor,
        input_c: Tensor,
        params: Tensor,
        sequence_lengths: Tensor,
        *,
        rnn_mode: str,
        direction: str,
    ) -> InferredShapes:
        return [*_shapes(input, input_h, rnn_mode, direction), UNKNOWN]

    def kernel(
        input: Array, input_h: Array, input_c: Array, params: Array, sequence_lengths: Array
    ) -> NoReturn:
        _refuse()
