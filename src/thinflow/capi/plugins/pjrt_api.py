"""The few functions of a plug-in's `PJRT_Api` that its kernels' tensors need. JAX calls the rest.

Every member of their argument structs fills one word, so a struct is a list of integers here.
"""

from __future__ import annotations

import ctypes

import numpy as np

from thinflow.core import errors

_Function = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))
WORDS = {
    "Error_Destroy": 5,
    "Error_Message": 6,
    "Error_GetCode": 7,
    "Event_Destroy": 10,
    "Event_Await": 13,
    "Client_Create": 15,
    "Client_AddressableDevices": 21,
    "Client_BufferFromHostBuffer": 27,
    "Buffer_Destroy": 63,
    "Buffer_ToHostBuffer": 75,
}
"""The place of each function in the struct."""
_CLIENT_IN_ARGUMENTS = 8
_DTYPES = """invalid bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    bfloat16 complex64 complex128"""
_TYPE_NUMBERS = {name: number for number, name in enumerate(_DTYPES.split())}
_CAPSULE_NAME = b"pjrt_c_api"


class PjrtApi:
    """A copy of the plug-in's table, which notes the client that JAX makes through it."""

    def __init__(self, address: int, path: str) -> None:
        if not address:
            raise errors.FailedPreconditionError.of(f"GetPjrtApi of {path} gives no PJRT_Api.")
        count = ctypes.c_size_t.from_address(address).value // ctypes.sizeof(ctypes.c_size_t)
        table = ctypes.c_size_t * count
        self._table = table.from_buffer_copy(table.from_address(address))
        for name, word in WORDS.items():
            if word >= count or not self._table[word]:
                flaw = "has no" if word < count else "is too small: it ends before"
                raise errors.FailedPreconditionError.of(
                    f"The PJRT_Api of {path} {flaw} 'PJRT_{name}'."
                )
        self._functions = {name: _Function(self._table[word]) for name, word in WORDS.items()}
        self.client = 0
        self._noting = _Function(self._create_client)
        self._table[WORDS["Client_Create"]] = ctypes.cast(self._noting, ctypes.c_void_p).value or 0

    def _create_client(self, arguments: ctypes.Array[ctypes.c_size_t]) -> int:
        error = self._functions["Client_Create"](arguments)
        self.client = 0 if error else arguments[_CLIENT_IN_ARGUMENTS]
        return error

    def capsule(self) -> object:
        """The table, in the form that JAX takes."""
        types = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        make = ctypes.PYFUNCTYPE(*types)(("PyCapsule_New", ctypes.pythonapi))
        return make(ctypes.addressof(self._table), _CAPSULE_NAME, None)

    def _call(self, name: str, *members: int) -> list[int]:
        """Gives the members after the call. They follow the struct's size and its extension."""
        arguments = (ctypes.c_size_t * (2 + len(members)))(0, 0, *members)
        arguments[0] = ctypes.sizeof(arguments)
        error = self._functions[name](arguments)
        if error and not name.startswith("Error"):
            message = ctypes.string_at(*self._call("Error_Message", error, 0, 0)[1:])
            kind = errors.exception_type_from_error_code(self._call("Error_GetCode", error, 0)[1])
            self._call("Error_Destroy", error)
            raise kind.of(f"PJRT_{name} failed: {message.decode(errors='replace')}")
        return arguments[2:]

    def _await(self, event: int) -> None:
        try:
            self._call("Event_Await", event)
        finally:
            self._call("Event_Destroy", event)

    def upload(self, array: np.ndarray) -> int:
        """A new `PJRT_Buffer` on the first device, with a copy of a contiguous array."""
        if array.dtype.name not in _TYPE_NUMBERS:
            raise errors.InvalidArgumentError.of(f"A PJRT_Buffer cannot hold {array.dtype.name}.")
        devices = self._call("Client_AddressableDevices", self.client, 0, 0)[1]
        dims, device = np.array(array.shape, np.int64), ctypes.c_size_t.from_address(devices).value
        content = array.ctypes.data, _TYPE_NUMBERS[array.dtype.name], dims.ctypes.data, array.ndim
        *_, copied, buffer = self._call(
            "Client_BufferFromHostBuffer", self.client, *content, 0, 0, 0, device, 0, 0, 0, 0
        )
        self._await(copied)
        return buffer

    def download(self, buffer: int, array: np.ndarray) -> None:
        """Fills a contiguous array from a buffer of the same size."""
        order = np.arange(array.ndim, dtype=np.int64)[::-1].copy()
        # A tiled layout without tiles, whose last axis varies fastest.
        layout = np.array([80, 0, 56, 0, order.ctypes.data, array.ndim, 0, 0, 0, 0], np.uint64)
        source = buffer, layout.ctypes.data
        size = self._call("Buffer_ToHostBuffer", *source, 0, 0, 0)[3]
        if size != array.nbytes:
            raise errors.InvalidArgumentError.of(
                f"A kernel gave a PJRT_Buffer of {size} bytes for a tensor of {array.nbytes}."
            )
        if size:
            self._await(self._call("Buffer_ToHostBuffer", *source, array.ctypes.data, size, 0)[4])

    def destroy(self, buffer: int) -> None:
        """Gives a buffer back to the plug-in."""
        self._call("Buffer_Destroy", buffer)
