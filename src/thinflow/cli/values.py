"""Arrays for a model's inputs from JSON or other arrays, and its outputs as JSON.

A value is converted only if it keeps its meaning: 2.0 is an integer, but 2.5 and "2" are not.
"""

from __future__ import annotations

import base64
import json
import string
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from thinflow.cli.reporting import InputError, listed, shape_text
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.type_spec import TensorSpec

Arrays = dict[str, np.ndarray]
Specs = dict[str, TensorSpec]
_Signature = TypeVar("_Signature")

DEFAULT_SIGNATURE = "serving_default"
_BASE64_VARIANTS = str.maketrans("-_.", "+/=", string.whitespace)


def parse_json(content: bytes, source: str) -> Any:
    """The value of a JSON text, in which `{"b64": ...}` stands for bytes."""
    try:
        return json.loads(content, object_pairs_hook=_json_object)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise InputError(f"A JSON object has a key twice, among {listed(found)}.")
    return bytes_if_base64(found)


def bytes_if_base64(found: dict[str, Any]) -> dict[str, Any] | bytes:
    """Base64 may be in lines, web-safe or without its padding. What is not valid stays as it is."""
    if len(found) != 1 or not isinstance(found.get("b64"), str):
        return found
    text = found["b64"].translate(_BASE64_VARIANTS).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return found


def _refuse_bad_base64(value: Any) -> None:
    if isinstance(value, dict) and list(value) == ["b64"] and isinstance(value["b64"], str):
        raise InputError(f"{value['b64']!r:.60} is not valid base64.")


def from_json(value: Any, name: str, dtype: DType) -> np.ndarray:
    """The array for nested lists."""
    try:
        items = np.array(value, object)
    except ValueError:
        raise InputError(f"The lists for {name!r} do not make an array of one shape.") from None
    leaves = items.ravel().tolist()
    if dtype is dtypes.string:
        allowed: set[type] = {str, bytes}
    else:
        allowed = {int, float, bool} if dtype is dtypes.bool else {int, float}
    kinds = set(map(type, leaves))
    if list in kinds:
        raise InputError(f"The lists for {name!r} do not all have the same length.")
    if not kinds <= allowed:
        odd = next(leaf for leaf in leaves if type(leaf) not in allowed)
        _refuse_bad_base64(odd)
        shown = json.dumps(odd, default=repr)
        raise InputError(f"The input {name!r} takes {dtype.name}, but got {shown:.60}.")
    try:
        if dtype is dtypes.string:
            encoded = [
                leaf if type(leaf) is bytes else leaf.encode("utf-8", "surrogateescape")
                for leaf in leaves
            ]
            return np.array(encoded, object).reshape(items.shape)
        # Through float64, a large integer would lose its last digits.
        if dtype.is_integer and all(type(leaf) is int or leaf.is_integer() for leaf in leaves):
            return np.array(list(map(int, leaves)), dtype.numpy).reshape(items.shape)
        return converted(items.astype(np.float64), name, dtype)
    except (OverflowError, UnicodeError) as error:
        raise InputError(f"A value for {name!r} does not fit {dtype.name}: {error}.") from None


def converted(array: np.ndarray, name: str, dtype: DType) -> np.ndarray:
    """The array in the dtype of an input. Only floats are rounded."""
    kind = array.dtype.kind
    if dtype is dtypes.string and kind in "OSU":
        return (np.strings.encode(array) if kind == "U" else array).astype(object)
    if array.dtype == dtype.numpy:
        return array
    if dtype.numpy.hasobject or kind not in ("biufc" if dtype.is_complex else "biuf"):
        given = "text" if kind in "OSU" else array.dtype.name
        raise InputError(f"The input {name!r} takes {dtype.name}, but got {given}.")
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy)
    inexact = dtype.is_floating or dtype.is_complex
    lost = np.isfinite(array) & ~np.isfinite(result) if inexact else result != array
    if lost.any():
        raise InputError(
            f"The input {name!r} takes {dtype.name}, which cannot hold {array[lost][0]}."
        )
    return result


def check_names(names: Any, specs: Specs, optional: Any = ()) -> None:
    """Raises unless the names are those of the inputs."""
    if unknown := [name for name in names if name not in specs]:
        raise InputError(f"The model has no input {listed(unknown)}. It takes {listed(specs)}.")
    if missing := [name for name in specs if name not in names and name not in optional]:
        raise InputError(f"No value was given for the input {listed(missing)}.")


def only_input(specs: Specs) -> str:
    """The name that a value without one is for."""
    if len(specs) != 1:
        raise InputError(f"The model takes {listed(specs)}, so each value needs its input's name.")
    return next(iter(specs))


def wrong_shape(name: str, array: np.ndarray, spec: TensorSpec) -> InputError:
    wanted = shape_text(spec.shape.as_list())
    return InputError(f"The input {name!r} takes the shape {wanted}, but got {list(array.shape)}.")


def from_rows(rows: list[Any], specs: Specs) -> Arrays:
    """The inputs for a list with an item for each example: a value, or a dict of them by name."""
    if not rows:
        raise InputError("The list of examples is empty.")
    if not any(isinstance(row, dict) for row in rows):
        return from_columns(rows, specs)
    for number, row in enumerate(rows):
        if "b64" not in specs:
            _refuse_bad_base64(row)
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            has, first = (listed(each if isinstance(each, dict) else ()) for each in (row, rows[0]))
            raise InputError(f"Example {number} names {has}, but example 0 names {first}.")
    return from_columns({name: [row[name] for row in rows] for name in rows[0]}, specs)


def from_columns(columns: Any, specs: Specs) -> Arrays:
    """The inputs for a dict of values by name, or for the value of the only one."""
    named = columns if isinstance(columns, dict) else {only_input(specs): columns}
    check_names(named, specs, optional=specs)
    return {name: from_json(value, name, specs[name].dtype) for name, value in named.items()}


def rows_of(arrays: Arrays) -> int | None:
    """The first size of the arrays, if they all have the same."""
    sizes = {array.shape[0] if array.ndim else None for array in arrays.values()}
    return sizes.pop() if len(sizes) == 1 else None


def bytes_in(array: np.ndarray) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


def joined(batches: Sequence[Arrays]) -> Arrays:
    """The rows of several batches as one."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def choose_signature(signatures: Mapping[str, _Signature], key: str | None) -> _Signature:
    """The signature of this name; without one, the default or the only one."""
    if key is None:
        key = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE
    if key not in signatures:
        raise InputError(
            f"The model has no signature {key!r}. It has {listed(sorted(signatures))}."
        )
    return signatures[key]


def to_json(array: np.ndarray, as_base64: bool = False) -> Any:
    """Nested lists. Bytes that are not UTF-8 are `{"b64": ...}`; a complex number is a pair."""
    if array.dtype.hasobject:
        texts = np.empty(array.size, object)
        texts[:] = [_text(item, as_base64) for item in array.ravel().tolist()]
        return texts.reshape(array.shape).tolist()
    if array.dtype.kind == "c":
        return to_json(np.stack([array.real, array.imag], -1))
    if array.dtype.kind in "biu" or array.dtype == np.float64:
        return array.tolist()
    # The shortest digits that give the same float32, rather than those of its exact value.
    return array.astype(np.float32).astype(bytes).astype(np.float64).tolist()


def _text(content: bytes, as_base64: bool) -> Any:
    text = content.decode(errors="replace")
    if as_base64 or text.encode() != content:
        return {"b64": base64.b64encode(content).decode()}
    return text
