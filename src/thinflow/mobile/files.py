"""Reads `.tflite` files: what they hold, and their signatures as functions of arrays."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.type_spec import TensorSpec
from thinflow.core.types import Array
from thinflow.formats import filesystem
from thinflow.formats.damage import damaged
from thinflow.mobile.packages import litert

_DEFAULT_KEY = "serving_default"


class End(NamedTuple):
    """An input or an output. A quantized one stands for `scale * (level - zero_point)`."""

    position: int
    stored: TensorSpec
    scale: float
    zero_point: int

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> End:
        shape = [None if size < 0 else int(size) for size in details["shape_signature"]]
        dtype = dtypes.string if details["dtype"] is np.bytes_ else details["dtype"]
        return cls(details["index"], TensorSpec(shape, dtype), *details["quantization"])

    @property
    def spec(self) -> TensorSpec:
        """The type of the values that it stands for."""
        return TensorSpec(self.stored.shape, dtypes.float32) if self.scale else self.stored

    def encode(self, values: Array) -> Array:
        if not self.scale:
            return values
        kind = self.stored.dtype
        levels = np.rint(values / self.scale) + self.zero_point
        return np.clip(levels, kind.min, kind.max).astype(kind.numpy)

    def decode(self, stored: Array) -> Array:
        if not self.scale:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)


class LiteFunction:
    """One signature. In a model that has none, it is the whole model, by its tensors' names."""

    def __init__(self, interpreter: Any, key: str | None) -> None:
        self._interpreter = interpreter
        self._runner = None if key is None else interpreter.get_signature_runner(key)
        if self._runner is None:
            lists = interpreter.get_input_details(), interpreter.get_output_details()
            ends = [{details["name"]: details for details in each} for each in lists]
        else:
            ends = [self._runner.get_input_details(), self._runner.get_output_details()]
        self.inputs, self.outputs = ({k: End.of(each[k]) for k in sorted(each)} for each in ends)

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Takes and gives floats where the model is quantized."""
        given = {name: end.encode(arrays[name]) for name, end in self.inputs.items()}
        try:
            found = self._run_whole(given) if self._runner is None else self._runner(**given)
        except (RuntimeError, ValueError) as error:
            raise InvalidArgumentError.of(f"LiteRT could not run the model: {error}") from None
        return {name: end.decode(found[name]) for name, end in self.outputs.items()}

    def _run_whole(self, given: Mapping[str, Array]) -> dict[str, Array]:
        interpreter = self._interpreter
        for name, array in given.items():
            interpreter.resize_tensor_input(self.inputs[name].position, array.shape)
        interpreter.allocate_tensors()
        for name, array in given.items():
            interpreter.set_tensor(self.inputs[name].position, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(end.position) for name, end in self.outputs.items()}


class LiteModel:
    """A `.tflite` file, opened by LiteRT's interpreter."""

    def __init__(self, path: str) -> None:
        self._content = filesystem.read_bytes(path)
        try:
            interpreter = litert("ai_edge_litert.interpreter").Interpreter(
                model_content=self._content
            )
        except ValueError as error:
            raise damaged(path, f"LiteRT cannot open it: {error}") from None
        keys = sorted(interpreter.get_signature_list()) or [None]
        self.signatures = {key or _DEFAULT_KEY: LiteFunction(interpreter, key) for key in keys}

    def operators(self) -> dict[str, int]:
        """How often each operator occurs."""
        files = litert("ai_edge_litert.tools.flatbuffer_utils")
        model = files.read_model_from_bytearray(bytearray(self._content))
        codes = [op.opcodeIndex for graph in model.subgraphs for op in graph.operators or ()]
        names = [
            (model.operatorCodes[code].customCode or b"").decode(errors="replace")
            or files.opcode_to_name(model, code)
            for code in codes
        ]
        return dict(sorted(collections.Counter(names).items()))
