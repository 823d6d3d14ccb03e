"""The JSON of `predict`, `classify` and `regress`: a request as arrays, and arrays as a reply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.cli import values
from thinflow.cli.models import Endpoint, rows_of
from thinflow.cli.reporting import InputError, listed
from thinflow.cli.values import Arrays
from thinflow.core import dtypes
from thinflow.formats import protos

Json = dict[str, Any]
Call = tuple[Arrays, Callable[[Arrays], Json]]
"""The inputs, and the function that turns the outputs into the answer."""


def _predict(request: Json, endpoint: Endpoint) -> Call:
    if ("instances" in request) == ("inputs" in request):
        raise InputError('A request needs either "instances" or "inputs", and not both.')
    if "inputs" in request:
        return values.from_columns(request["inputs"], endpoint.inputs), _as_columns
    rows = request["instances"]
    if not isinstance(rows, list):
        raise InputError('"instances" must be a list with an item for each example.')
    return values.from_rows(rows, endpoint.inputs), _as_rows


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
    """As in TensorFlow Serving, 1 is an integer and 1.0 a float."""
    items = value if isinstance(value, list) else [value]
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


def _examples(request: Json, endpoint: Endpoint, method: str, outputs: set[str]) -> Arrays:
    takes = {name: spec.dtype for name, spec in endpoint.inputs.items()}
    if takes != {"inputs": dtypes.string} or not set() < set(endpoint.outputs) <= outputs:
        raise InputError(
            f"{method} needs a signature from serialised examples named 'inputs' to "
            f"{listed(sorted(outputs))}. This one is from {listed(takes)} to "
            f"{listed(endpoint.outputs)}: use predict, or give another signature_name."
        )
    examples, context = request.get("examples"), request.get("context", {})
    if not isinstance(examples, list) or not examples:
        raise InputError('A request needs "examples", a list with an object for each.')
    if not all(isinstance(each, dict) for each in (context, *examples)):
        raise InputError('"context" and each of "examples" must be an object of features by name.')
    serialised = []
    for example in examples:
        features = {name: _feature(name, value) for name, value in (context | example).items()}
        serialised.append(protos.Example(features={"feature": features}).SerializeToString())
    return {"inputs": np.array(serialised, object)}


def _classify(request: Json, endpoint: Endpoint) -> Call:
    inputs = _examples(request, endpoint, "classify", {"classes", "scores"})

    def answer(outputs: Arrays) -> Json:
        shape, *others = {array.shape for array in outputs.values()}
        if others or len(shape) != 2 or shape[0] != len(inputs["inputs"]):
            raise InputError(
                f"classify needs outputs of one shape, [examples, classes], not {shape}."
            )
        classes = values.to_json(outputs.get("classes", np.full(shape, b"", object)))
        scores = values.to_json(outputs.get("scores", np.zeros(shape)))
        rows = zip(classes, scores, strict=True)
        return {"results": [list(zip(*row, strict=True)) for row in rows]}

    return inputs, answer


def _regress(request: Json, endpoint: Endpoint) -> Call:
    inputs = _examples(request, endpoint, "regress", {"outputs"})

    def answer(outputs: Arrays) -> Json:
        result, count = outputs["outputs"], len(inputs["inputs"])
        if result.shape not in ((count,), (count, 1)):
            raise InputError(f"regress needs one value for each example, not {result.shape}.")
        return {"results": values.to_json(result.ravel())}

    return inputs, answer


METHODS = {"predict": _predict, "classify": _classify, "regress": _regress}
