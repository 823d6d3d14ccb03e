"""A hash of everything that decides the elements of a pipeline, by content."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import weakref
from typing import NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.columns import Column
from thinflow.core.dtypes import DType
from thinflow.core.errors import OpError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell, Resource
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import SymbolicTensor
from thinflow.datasets.readers.analysis import nodes_in, parts_of, plans_in
from thinflow.formats import filesystem
from thinflow.ops.data.datasets import Closure, Plan

_LONGEST_PATH = 4096
_tokens: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


class Fingerprint(NamedTuple):
    number: int
    is_complete: bool
    """Whether a pipeline with this number is certain to be the same one, on the same data."""


def fingerprint(plan: Plan, *settings: object) -> Fingerprint:
    """A file counts by its name, size and time of change, and a resource by its values."""
    hasher, plans = _Hasher(), plans_in(plan)
    hasher.reads_files = any(map(_function_opens_files, plans))
    makes_names: set[Plan] = set()
    for each in plans:
        hasher.digest(each)
        parts = list(parts_of(each))
        nodes = [n for part in parts if isinstance(part, Closure) for n in nodes_in(part.graph)]
        made = any(part in makes_names for part in parts if isinstance(part, Plan))
        # A name that is computed cannot be looked up beforehand, so its file may have changed.
        if any(_opens_a_file(node) and (made or _is_computed(node)) for node in nodes):
            hasher.is_complete = False
        if (
            made
            or "filenames" in each.arguments
            or any(_makes_text(n) or _opens_a_file(n) for n in nodes)
        ):
            makes_names.add(each)
    number = int.from_bytes(hasher.digest([plan, *settings])[:8], "little")
    return Fingerprint(number, hasher.is_complete)


def _opens_a_file(node: Operation) -> bool:
    op = node.op_def
    on_files = op.family.endswith("io.files") and op.stateful
    return on_files or any(argument.name in ("filenames", "filename") for argument in op.inputs)


def _function_opens_files(plan: Plan) -> bool:
    functions = (part for part in parts_of(plan) if isinstance(part, Closure))
    nodes = (node for function in functions for node in nodes_in(function.graph))
    return any(map(_opens_a_file, nodes))


def _makes_text(node: Operation) -> bool:
    op = node.op_def
    moves = (
        op.rearranges
        or op.has_functions
        or not node.inputs
        or node.type in ("Identity", "IdentityN", "EnsureShape")
    )
    return not moves and any(tensor.dtype is dtypes.string for tensor in node.outputs)


def _is_computed(node: Operation) -> bool:
    """Whether the name of its file may be made in its function, or in one around that."""
    if node.type == "MatchingFiles":
        return True
    waiting, seen = [node.inputs[0].op], set()
    while waiting:
        each = waiting.pop()
        if _makes_text(each) or each.functions:
            return True
        seen.add(each)
        waiting += [t.op for t in each.inputs if t.dtype is dtypes.string and t.op not in seen]
    return False


class _Hasher:
    def __init__(self) -> None:
        self.digests: dict[Plan | FuncGraph, bytes] = {}
        self.is_complete = True
        self.reads_files = False

    def digest(self, value: object) -> bytes:
        state = hashlib.sha256()
        self._add(state, value)
        return state.digest()

    def _add(self, state: hashlib._Hash, value: object) -> None:
        match value:
            case bytes():
                state.update(b"b%d:%s" % (len(value), value))
                if self.reads_files and 0 < len(value) < _LONGEST_PATH:
                    self._add(state, self._status(value))
            case None | int() | float() | str() | DType() | TensorShape() | np.generic():
                state.update(f"{type(value).__name__} {value!a};".encode())
            case Plan() | FuncGraph():
                if value not in self.digests:
                    self.digests[value] = self.digest(self._content(value))
                state.update(self.digests[value])
            case list() | tuple():
                state.update(b"l%d:" % len(value))
                for item in value:
                    self._add(state, item)
            case np.ndarray() if not value.dtype.hasobject:
                self._add(state, [value.shape, value.dtype.name])
                state.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            case _:
                self._add(state, self._content(value))

    def _status(self, path: bytes) -> object:
        if path.startswith((b"http://", b"https://")):  # It may be mere data, so it is not asked.
            self.is_complete = False
            return None
        try:
            status = filesystem.status(path)
        except (OpError, ValueError):
            return None
        return None if status.is_directory else [status.length, status.mtime_nsec]

    def _content(self, value: object) -> object:
        match value:
            case np.ndarray() | Column():
                return [value.shape, value.ravel().tolist()]  # type: ignore[union-attr]
            case dict():
                return sorted(value.items())
            case Plan():
                files = value.arguments.get("filenames", ())
                return [value.op, value.arguments, list(map(self._status, files))]
            case FuncGraph():
                return self._steps(value)
            case Cell():
                return value.read()
            case Resource() if hasattr(value, "export"):
                return value.export()
            case Resource() if type(value) is Resource or hasattr(value, "identity"):
                return getattr(value, "identity", None)
        self.is_complete = False
        with contextlib.suppress(TypeError):
            return _tokens.setdefault(value, secrets.token_hex())
        return secrets.token_hex()

    def _steps(self, graph: FuncGraph) -> object:
        numbers = {node: number for number, node in enumerate(graph.nodes)}

        def places(tensors: list[SymbolicTensor]) -> list[tuple[int, int]]:
            return [(numbers[tensor.op], tensor.value_index) for tensor in tensors]

        nodes = graph.nodes
        inner = [
            each for node in nodes for function in node.functions for each in nodes_in(function)
        ]
        # Python code, a clock or a resource that the graph finds by name can be anything, and so
        # can a name that is made out here for a file that a function in here opens.
        if any(map(_has_hidden_input, nodes)) or (
            any(map(_opens_a_file, inner)) and any(map(_makes_text, nodes))
        ):
            self.is_complete = False
        steps = [[node.type, places(node.inputs), dict(node.attrs)] for node in nodes]
        return [steps, places(graph.inputs), places(graph.outputs)]


def _has_hidden_input(node: Operation) -> bool:
    gives_handle = node.op_def.state is not None and any(
        t.dtype is dtypes.resource for t in node.outputs
    )
    return gives_handle or node.type == "Timestamp" or node.op_def.family.endswith("callbacks")
