"""Elements and readers' positions as bytes. Nothing in them is ever run, unlike a pickle."""

from __future__ import annotations

import base64
import functools
import json
from typing import Any, NamedTuple

import numpy as np

from thinflow.core import dtypes, errors
from thinflow.core.columns import Column
from thinflow.core.dtypes import DType, as_dtype
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import Plan
from thinflow.ops.sparse.ragged import RaggedVariant
from thinflow.ops.text.string_codecs import parse_tensor, serialize_tensor


class Apart(NamedTuple):
    """A value that is written on a line of its own, so that nesting it takes no stack."""

    value: Any


def _encode(value: Any, later: list[Any]) -> Any:
    inner = functools.partial(_encode, later=later)
    match value:
        case Apart():
            later.append(value.value)
            return {"apart": len(later) - 1}
        case Column():
            return inner(value.objects())
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case np.ndarray() if value.dtype.hasobject:
            return {"objects": [value.shape, inner(value.ravel().tolist())]}
        case np.ndarray():
            return {"array": [value.shape, as_dtype(value.dtype).name, inner(value.tobytes())]}
        case RaggedVariant():
            return {"ragged": inner([value.nested_splits, value.values])}
        case Plan(op="ListDataset"):
            return {"dataset": inner([value.tensors, len(value.output_types)])}
        case Plan(op="TensorSliceDataset"):
            return {"slices": inner(value.components)}
        case errors.OpError():
            return {"error": [value.error_code, value.message]}
        case dict():
            return {"dict": inner(list(value.items()))}
        case list() | tuple():
            return [inner(item) for item in value]
    raise errors.UnimplementedError.of(f"tf.data cannot store a {type(value).__name__}.")


def _decode(lines: dict[int, Any], tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    match tag:
        case "apart":
            return Apart(lines[content])
        case "slices":
            return Plan("TensorSliceDataset", components=content)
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
    values = [value]
    lines = [json.dumps(_encode(each, values), separators=(",", ":")) for each in values]
    return "\n".join(lines).encode()


def loads(content: bytes) -> Any:
    values: dict[int, Any] = {}
    for number, line in reversed(list(enumerate(content.split(b"\n")))):
        values[number] = json.loads(line, object_hook=functools.partial(_decode, values))
    return values[0]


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
