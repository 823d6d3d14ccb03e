"""The JSON of `predict`, `classify` and `regress`: a request as arrays, and arrays as a reply."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thinflow.cli import values
from thinflow.cli.reporting import InputError, listed
from thinflow.cli.values import Arrays, Specs, rows_of
from thinflow.core import dtypes
from thinflow.core.type_spec import TensorSpec
from thinflow.formats import protos

Json = dict[str, Any]
Answer = Callable[[Arrays], Json]
"""Turns the outputs into the answer. It can be pickled."""

# A context is copied into every example, so a small request could otherwise ask for all memory.
_MOST_EXAMPLE_BYTES = 1 << 30
_SHORT_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*+")|\bInf\b')


class Signature(NamedTuple):
    """What a request has to suit: the dtype's name for each input, and the outputs' names."""

    types: dict[str, str]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> Specs:
        return {name: _spec(dtype) for name, dtype in self.types.items()}


@functools.cache
def _spec(dtype: str) -> TensorSpec:
    return TensorSpec(None, dtype)


class Call(NamedTuple):
    """What a request asks for."""

    key: str
    inputs: Arrays
    answer: Answer


def read_request(method: str, body: bytes, signatures: dict[str, Signature]) -> Call:
    request = _parsed(body)
    if not isinstance(request, dict) or not isinstance(request.get("signature_name", ""), str):
        raise InputError('The request must be a JSON object, with any "signature_name" as text.')
    keys = {key: key for key in signatures}
    key = values.choose_signature(keys, request.get("signature_name") or None)
    return Call(key, *METHODS[method](request, signatures[key]))


def write_answer(answer: Answer, outputs: Arrays) -> bytes:
    return json.dumps(answer(outputs)).encode()


class _Repeating(dict[str, Any]):
    """An object with a key twice. TensorFlow Serving takes the first, but a feature's last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(reversed(pairs))
        self.last = dict(pairs)


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    found = dict(pairs)
    return values.bytes_if_base64(found) if len(found) == len(pairs) else _Repeating(pairs)


def _parsed(body: bytes) -> Any:
    """As in TensorFlow Serving, strings are any bytes, and what follows the value is ignored."""
    text = body.decode("utf-8-sig", "surrogateescape").lstrip()
    if "Inf" in text:
        text = _SHORT_INFINITY.sub(lambda found: found[1] or "Infinity", text)
    try:
        return json.JSONDecoder(object_pairs_hook=_json_object).raw_decode(text)[0]
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not valid JSON in UTF-8: {error}") from None


def _predict(request: Json, signature: Signature) -> tuple[Arrays, Answer]:
    if ("instances" in request) == ("inputs" in request):
        raise InputError('A request needs either "instances" or "inputs", and not both.')
    if "inputs" in request:
        columns = request["inputs"]
        if isinstance(columns, dict) and not columns.keys().isdisjoint(signature.inputs):
            columns = {name: each for name, each in columns.items() if name in signature.types}
        return values.from_columns(columns, signature.inputs), _as_columns
    rows = request["instances"]
    if not isinstance(rows, list):
        raise InputError('"instances" must be a list with an item for each example.')
    return values.from_rows(rows, signature.inputs), _as_rows


def _listed_outputs(outputs: Arrays) -> Json:
    return {name: values.to_json(each, name.endswith("_bytes")) for name, each in outputs.items()}


def _as_columns(outputs: Arrays) -> Json:
    columns = _listed_outputs(outputs)
    return {"outputs": next(iter(columns.values())) if len(columns) == 1 else columns}


def _as_rows(outputs: Arrays) -> Json:
    if rows_of(outputs) is None:
        raise InputError('The outputs differ in their number of rows. Send "inputs" instead.')
    columns = _listed_outputs(outputs)
    if len(columns) == 1:
        return {"predictions": next(iter(columns.values()))}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _feature(name: str, value: Any) -> Json:
    """As in TensorFlow Serving, 1 and true are integers, and 1.0 is a float."""
    items = value if isinstance(value, list) else [value]
    items = [int(item) if type(item) is bool else item for item in items]
    kinds = set(map(type, items))
    if not kinds:
        return {}
    if kinds <= {str, bytes}:
        field, dtype = "bytes_list", dtypes.string
    else:
        field, dtype = (
            ("int64_list", dtypes.int64) if kinds == {int} else ("float_list", dtypes.float32)
        )
    array = values.from_json(items, name, dtype)
    if array.ndim > 1:
        raise InputError(f"The feature {name!r} must be a value or a flat list of them.")
    return {field: {"value": array.tolist()}}


def _features(example: Any) -> Json:
    if not isinstance(example, dict):
        raise InputError('"context" and each of "examples" must be an object of features by name.')
    named = example.last if isinstance(example, _Repeating) else example
    return {name: _feature(name, value) for name, value in named.items()}


def _serialised(features: Json) -> bytes:
    try:
        return protos.Example(features={"feature": features}).SerializeToString()
    except ValueError:
        raise InputError(f"The name of a feature is not UTF-8: {listed(features)}.") from None


def _examples(request: Json, signature: Signature, method: str, outputs: set[str]) -> Arrays:
    takes = {name: spec.dtype for name, spec in signature.inputs.items()}
    if takes != {"inputs": dtypes.string} or outputs.isdisjoint(signature.outputs):
        raise InputError(
            f"{method} needs a signature from serialised examples named 'inputs' to "
            f"{listed(sorted(outputs))}. This one is from {listed(takes)} to "
            f"{listed(signature.outputs)}: use predict, or give another signature_name."
        )
    examples, context = request.get("examples"), _features(request.get("context", {}))
    if not isinstance(examples, list) or not examples:
        raise InputError('A request needs "examples", a list with an object for each.')
    if len(_serialised(context)) * len(examples) > _MOST_EXAMPLE_BYTES:
        raise InputError("With the context in each, the examples would come to over 1 GB.")
    serialised = [_serialised(context | _features(example)) for example in examples]
    return {"inputs": np.array(serialised, object)}


def _classify(request: Json, signature: Signature) -> tuple[Arrays, Answer]:
    inputs = _examples(request, signature, "classify", {"classes", "scores"})
    return inputs, functools.partial(_as_classes, len(inputs["inputs"]))


def _as_classes(count: int, outputs: Arrays) -> Json:
    shape, *others = {outputs[name].shape for name in ("classes", "scores") if name in outputs}
    if others or len(shape) != 2 or shape[0] != count:
        raise InputError(f"classify needs outputs of one shape, [examples, classes], not {shape}.")
    classes = values.to_json(outputs.get("classes", np.full(shape, b"", object)))
    scores = values.to_json(outputs.get("scores", np.zeros(shape)))
    rows = zip(classes, scores, strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}


def _regress(request: Json, signature: Signature) -> tuple[Arrays, Answer]:
    inputs = _examples(request, signature, "regress", {"outputs"})
    return inputs, functools.partial(_as_values, len(inputs["inputs"]))


def _as_values(count: int, outputs: Arrays) -> Json:
    result = outputs["outputs"]
    if result.shape not in ((count,), (count, 1)):
        raise InputError(f"regress needs one value for each example, not {result.shape}.")
    return {"results": values.to_json(result.ravel())}


METHODS = {"predict": _predict, "classify": _classify, "regress": _regress}
