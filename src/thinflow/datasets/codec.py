"""Elements and readers' positions as bytes. Nothing in them is ever run, unlike a pickle."""

from __future__ import annotations

import base64
import hashlib
import json
from typing import Any

import numpy as np

from thinflow.core import dtypes, errors
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.shapes import TensorShape
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import Closure, Plan
from thinflow.ops.sparse.ragged import RaggedVariant
from thinflow.ops.text.string_codecs import parse_tensor, serialize_tensor


def _encode(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case np.ndarray() if value.dtype.hasobject:
            return {"objects": [value.shape, _encode(value.ravel().tolist())]}
        case np.ndarray():
            return {"array": [value.shape, as_dtype(value.dtype).name, _encode(value.tobytes())]}
        case RaggedVariant():
            return {"ragged": _encode([value.nested_splits, value.values])}
        case Plan(op="ListDataset"):
            return {"dataset": _encode([value.tensors, len(value.output_types)])}
        case errors.OpError():
            return {"error": [value.error_code, value.message]}
        case dict():
            return {"dict": _encode(list(value.items()))}
        case list() | tuple():
            return [_encode(item) for item in value]
    raise errors.UnimplementedError.of(f"tf.data cannot store a {type(value).__name__}.")


def _decode(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    match tag:
        case "bytes":
            return base64.b64decode(content)
        case "objects":
            return rows.objects(content[1]).reshape(content[0])
        case "array":
            return np.frombuffer(content[2], as_dtype(content[1]).numpy).reshape(content[0]).copy()
        case "ragged":
            return RaggedVariant(*content)
        case "dataset":
            return Plan("ListDataset", tensors=content[0], output_types=[None] * content[1])
        case "error":
            return errors.exception_type_from_error_code(content[0]).of(content[1])
    return dict(content)


def dumps(value: Any) -> bytes:
    return json.dumps(_encode(value), separators=(",", ":")).encode()


def loads(content: bytes) -> Any:
    return json.loads(content, object_hook=_decode)


def tensor_to_bytes(array: np.ndarray, dtype: DType) -> bytes:
    return dumps(array) if dtype is dtypes.variant else serialize_tensor(array, dtype)


def tensor_from_bytes(content: bytes, dtype: DType) -> np.ndarray:
    if dtype is not dtypes.variant:
        return parse_tensor(content, dtype)
    if not content.startswith(b"{"):
        raise errors.UnimplementedError.of(
            "thinflow cannot read the ragged or sparse elements of a dataset that TensorFlow saved."
        )
    return loads(content)


def _description(value: Any) -> Any:
    """What decides the elements of a plan, as values that `dumps` takes."""
    match value:
        case Plan():
            return [value.op, _description(value.arguments)]
        case Closure():
            return _description([value.graph, value.captured])
        case dict():
            return [[key, _description(item)] for key, item in sorted(value.items())]
        case list() | tuple():
            return [_description(item) for item in value]
        case np.ndarray() if value.dtype.hasobject:
            return [value.shape, _description(value.ravel().tolist())]
        case np.ndarray():
            return [value.shape, value.dtype.name, hashlib.sha256(value.tobytes()).digest()]
        case DType() | TensorShape():
            return str(value)
        case None | int() | float() | str() | bytes():
            return value
    if not hasattr(value, "nodes"):
        return type(value).__name__
    numbers = {node: number for number, node in enumerate(value.nodes)}

    def places(tensors: Any) -> list[tuple[int, int]]:
        return [(numbers[tensor.op], tensor.value_index) for tensor in tensors]

    steps = [[node.type, places(node.inputs), _description(node.attrs)] for node in value.nodes]
    return [steps, places(value.outputs)]


def fingerprint(plan: Plan) -> int:
    return int.from_bytes(hashlib.sha256(dumps(_description(plan))).digest()[:8], "little")
