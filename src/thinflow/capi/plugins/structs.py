"""Makes the structs that a plug-in fills in, and checks what it has made of them."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from thinflow.capi.native_side import ffi
from thinflow.core.errors import FailedPreconditionError

Struct = Any
"""A pointer to a C struct, whose members only cffi knows."""


def new_struct(name: str, **members: object) -> Struct:
    """A struct that is zero but for its `struct_size` and the given members."""
    return ffi.new(f"{name}*", {"struct_size": ffi.sizeof(name), **members})


def entry_point(library: ctypes.CDLL, name: str, signature: str) -> Any:
    """A function of the library, with a type such as `void(*)(int)`."""
    return ffi.cast(signature, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)


def checked(struct: Struct, path: str, required: Iterable[str], size: int | None = None) -> Struct:
    """A copy of a struct that has the `required` members. Those past its stated size are zero.

    The size is its own `struct_size`, unless `size` is given.
    """
    kind = ffi.typeof(struct).item
    name, size = kind.cname, struct.struct_size if size is None else size
    copy = ffi.new(ffi.getctype(kind, "*"))
    ffi.memmove(copy, struct, min(size, ffi.sizeof(kind)))
    fields = dict(kind.fields)
    for member in [*fields.keys() & {"struct_size"}, *required]:
        if fields[member].offset + ffi.sizeof(fields[member].type) > size:
            raise FailedPreconditionError.of(
                f"The {name} of {path} is too small: its {size} bytes end before {member!r}."
            )
        if not getattr(copy, member):
            raise FailedPreconditionError.of(f"The {name} of {path} has no {member!r}.")
    return copy


def check_version(path: str, what: str, found: int, wanted: int = 0) -> None:
    """Refuses a plug-in that was built for another binary interface."""
    if found != wanted:
        raise FailedPreconditionError.of(
            f"{path} has the {what} {found}, but thinflow has version {wanted}."
        )
