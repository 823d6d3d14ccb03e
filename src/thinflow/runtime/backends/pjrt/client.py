"""All that touches JAX: one device of a PJRT client, its buffers and its executables."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thinflow.compiler import statistics
from thinflow.core import errors
from thinflow.runtime.backends.pjrt.executables import executable_for

if TYPE_CHECKING:
    import jax
    from jaxlib import xla_client

DeviceArray: TypeAlias = "jax.Array"
Hardware: TypeAlias = "xla_client.Device"
Loaded: TypeAlias = "xla_client.LoadedExecutable"
Option: TypeAlias = str | int | float | bool | list[int]

_MOST_EXECUTABLES = _MOST_SHAPES = 1024
_MARKER = """func.func @main() -> tensor<i32> {
  %0 = stablehlo.constant dense<0> : tensor<i32>
  return %0 : tensor<i32>
}"""
foreign_devices: set[Hardware] = set()
"""Those that JAX did not find itself, and so has given none of its custom calls."""


@functools.cache
def _jax() -> ModuleType:
    # A program asks for memory growth only after it has listed the devices, which is too late.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to get both names.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.95")  # Its own limit is 0.75.
    try:
        import jax
    except ImportError as error:
        raise errors.UnimplementedError.of(
            f"PJRT devices need the library jax, from thinflow's extra `pjrt` or `cuda`: {error}."
        ) from None
    return jax


def platform_devices(platform: str) -> list[Hardware]:
    try:
        return _jax().local_devices(backend=platform)
    except RuntimeError as error:
        raise errors.UnavailableError.of(f"PJRT has no {platform} device: {error}") from None


def library_devices(name: str, api: object, options: dict[str, Option]) -> list[Hardware]:
    """The devices of a library, given the capsule of its `PJRT_Api`."""
    _jax()
    from jaxlib import xla_client

    with translated_errors():
        xla_client.load_pjrt_plugin_with_c_api(name, api)
        xla_client.initialize_pjrt_plugin(name)
        devices = xla_client.make_c_api_client(name, options).local_devices()
    foreign_devices.update(devices)
    return devices


def as_one_argument(parts: Sequence[DeviceArray]) -> DeviceArray:
    """A buffer on each device, as a program with replicas takes them. Nothing is copied."""
    sharding = _replicated(tuple(part.device for part in parts))
    with _jax().enable_x64(True):
        return _jax().make_array_from_single_device_arrays(parts[0].shape, sharding, list(parts))


@functools.cache
def _replicated(devices: tuple[Hardware, ...]) -> jax.sharding.Sharding:
    sharding = _jax().sharding
    return sharding.NamedSharding(sharding.Mesh(devices, "replica"), sharding.PartitionSpec())


@functools.lru_cache(_MOST_SHAPES)
def _described(shape: tuple[int, ...], dtype: np.dtype, device: Hardware) -> tuple[object, object]:
    with _jax().enable_x64(True):
        return _jax().core.ShapedArray(shape, dtype), _jax().sharding.SingleDeviceSharding(device)


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    """XLA's messages start with the name of their status code."""
    try:
        yield
    except _jax().errors.JaxRuntimeError as error:
        code = getattr(errors, str(error).partition(":")[0], None)
        known = isinstance(code, int) and code != errors.OK
        kind = errors.exception_type_from_error_code(code) if known else errors.InternalError  # type: ignore[arg-type]
        raise kind.of(f"PJRT failed: {error}") from None


class Client:
    """One logical device. It counts the bytes of its own buffers."""

    def __init__(self, name: str, device: Hardware, memory_limit: int | None) -> None:
        self.name = name
        self.device = device
        self.memory_limit = memory_limit
        self.bytes_in_use = self.peak_bytes = 0
        self.is_idle = True
        """Whether every program that was started is known to have ended."""
        self.compile = functools.lru_cache(_MOST_EXECUTABLES)(self._compile)

    def reserve(self, size: int) -> None:
        if self.memory_limit is not None and self.bytes_in_use + size > self.memory_limit:
            raise errors.ResourceExhaustedError.of(
                f"{self.name} is out of memory: {self.bytes_in_use} of its {self.memory_limit} "
                f"bytes are in use, and {size} more are needed."
            )
        self.bytes_in_use += size
        self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)

    def reaches(self, other: Client) -> bool:
        """Whether a buffer can come here from the other device without passing through the host."""
        return self.device.client is other.device.client

    def put(self, array: np.ndarray | DeviceArray | None) -> DeviceArray:
        """A new buffer with a copy of a NumPy array, or of another buffer."""
        if isinstance(array, np.ndarray):
            statistics.count("PJRT transfers")
            # `device_put` takes several times as long, and need not have read the array by its end.
            with translated_errors():
                return self._upload(array)
        with translated_errors(), _jax().enable_x64(True):
            return _jax().device_put(array, self.device, may_alias=False)

    def _upload(self, array: np.ndarray) -> DeviceArray:
        from jaxlib import xla_client

        return xla_client.batched_device_put(
            *_described(array.shape, array.dtype, self.device),
            [array],
            [self.device],
            force_copy=True,
            host_buffer_semantics=xla_client.HostBufferSemantics.IMMUTABLE_ONLY_DURING_CALL,
            enable_x64=True,
        )

    def get(self, buffer: DeviceArray | None) -> np.ndarray:
        with translated_errors():
            return np.array(buffer)

    def from_dlpack(self, exporter: object) -> DeviceArray:
        with translated_errors(), _jax().enable_x64(True):
            return _jax().dlpack.from_dlpack(exporter, self.device)

    def _compile(self, text: str) -> Loaded:
        with translated_errors():
            return executable_for([self.device], text)

    def run(self, executable: Loaded, buffers: Sequence[DeviceArray]) -> list[DeviceArray]:
        statistics.count("PJRT calls")
        self.is_idle = False
        with translated_errors():
            results = executable.execute_sharded(buffers).disassemble_into_single_device_arrays()
        return [shards[0] for shards in results]

    def drain(self) -> None:
        """Waits for the programs that were started. A device runs them in order."""
        if not self.is_idle:
            self.is_idle = True
            statistics.count("PJRT waits")
            with translated_errors():
                started = self.compile(_MARKER).execute_sharded([])
                started.disassemble_into_single_device_arrays()[0][0].block_until_ready()
