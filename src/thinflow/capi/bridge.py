"""Connects each exported function to its Python, and turns exceptions into statuses."""

from __future__ import annotations

import ctypes
import functools
import importlib
import logging
import operator
import traceback
from collections.abc import Callable
from typing import Any

import thinflow.ops
import thinflow.runtime.devices.default  # noqa: F401
from thinflow.capi import declarations, native_side
from thinflow.capi.declarations import Function
from thinflow.core import errors
from thinflow.formats.tensors import dtype_from_enum


class _NumpyDtypes:
    def __getitem__(self, number: int) -> Any:
        return dtype_from_enum(number).numpy


def attach(ffi: Any, lib: Any) -> None:
    """Runs once, when the library is first called."""
    if native_side.ffi is not None:
        raise RuntimeError("This process has already loaded another copy of libtensorflow.")
    address = int(ffi.cast("uintptr_t", ffi.addressof(lib, "thinflow_objects")))
    make_module = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(address)
    native_side.ffi, native_side.lib = ffi, lib
    native_side.objects = make_module(_NumpyDtypes())
    for function in declarations.table().bound:
        ffi.def_extern(function.symbol)(functools.partial(_call, function, []))


def _call(function: Function, prepared: list[Callable[..., Any]], *arguments: Any) -> Any:
    """A program uses few of the functions, so each is prepared at its first call."""
    if not prepared:
        prepared.append(_adapter(function))
    return prepared[0](arguments)


def _target(function: Function) -> Callable[..., Any]:
    """The Python that a binding names."""
    binding, *words = str(function.binding).split()
    if binding == "refuse":
        return functools.partial(_refuse, f"thinflow lacks {function.name}: {' '.join(words)}.")
    if binding == "drop":
        return lambda handle: None
    if binding[0] == ".":
        return functools.partial(_use_member, operator.attrgetter(binding[1:]))
    if binding[0] == "=":
        return functools.partial(_assign, binding[1:].split("."))
    module, _, name = binding.rpartition(".")
    module = module or function.module
    found = importlib.import_module(module if "." in module else f"thinflow.capi.{module}")
    return functools.partial(getattr(found, name), *words)


def _refuse(message: str, *arguments: Any) -> None:
    raise errors.UnimplementedError.of(message)


def _use_member(find: Any, owner: Any, *arguments: Any) -> Any:
    member = find(owner)
    return member(*arguments) if callable(member) else member


def _assign(path: list[str], owner: Any, value: Any) -> None:
    setattr(functools.reduce(getattr, path[:-1], owner), path[-1], value)


def _adapter(function: Function) -> Callable[..., Any]:
    from thinflow.capi import conversions

    objects, parameters = native_side.objects, function.parameters
    positions = {key: at for at, each in enumerate(parameters) for key in (each.name, each.text)}
    status_at = positions.get("TF_Status* status")
    lengths = {name for each in parameters for name in each.lengths}
    taken = [
        each
        for each in parameters
        if each.name != "status" and each.mark != ">" and (each.name not in lengths or each.mark)
    ]
    readers = [conversions.reader(each, positions) for each in taken]
    results = [each for each in parameters if each.mark == ">"]
    writers = [conversions.writer(each, positions) for each in results]
    deleted_at = next((positions[each.text] for each in parameters if each.mark == "-"), None)
    target, make = _target(function), conversions.maker(function.result, function.is_lent)
    gives_count = function.result == "int" and bool(writers)
    gives_value = function.result != "void" and not gives_count

    def run(arguments: Any) -> Any:
        value = target(*[read(arguments) for read in readers])
        if not writers:
            return make(value)
        if gives_value:
            value, *rest = value
        else:
            rest = value if len(writers) > 1 else (value,)
        counts = [write(arguments, each) for write, each in zip(writers, rest, strict=True)]
        return counts[0] if gives_count else make(value)

    def call(arguments: Any) -> Any:
        try:
            # Deleting NULL does nothing.
            absent = deleted_at is not None and not (arguments[deleted_at] or gives_value)
            result = None if absent else run(arguments)
            if status_at is not None:
                objects.clear_status(arguments[status_at])
            return result
        except BaseException as error:
            _report(function, error, arguments, 0 if status_at is None else arguments[status_at])
            for each in results:
                if each.type == "TF_Tensor**" and each.lengths:
                    room = arguments[positions[each.lengths[0]]]
                    conversions.writer(each, positions)(arguments, [None] * room)
            return conversions.failed_result(function.result)
        finally:
            if deleted_at is not None:
                objects.drop(arguments[deleted_at])

    return call


def _report(function: Function, cause: BaseException, arguments: Any, status: int) -> None:
    from thinflow.ops.control.callbacks import as_op_error

    # Frames that are left in a cycle would keep the caller's tensors alive.
    link: BaseException | None = cause
    while link is not None:
        traceback.clear_frames(link.__traceback__)
        link.__traceback__, link = None, link.__context__
    if isinstance(cause, errors.OpError):
        error = cause
    elif isinstance(cause, ValueError | TypeError | LookupError | OverflowError):
        error = errors.InvalidArgumentError.of(str(cause))
    elif isinstance(cause, Exception):
        error = as_op_error(cause)
    else:
        error = errors.CancelledError.of(type(cause).__name__)
    first = function.parameters[0].type if function.parameters else ""
    if status:
        message = error.message.encode("utf-8", "replace")
        native_side.lib.TF_SetStatus(status, error.error_code, message)
    elif first in ("TF_OperationDescription*", "TFE_Op*") and arguments[0]:
        native_side.objects.object_at(arguments[0]).defer(error)
    else:
        logging.getLogger("tensorflow").error("%s failed: %s", function.name, error.message)
