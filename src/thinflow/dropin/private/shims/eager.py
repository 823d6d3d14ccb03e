"""What libraries ask of the eager runtime and of the process's settings."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from thinflow import api as tf
from thinflow.core.context import building
from thinflow.core.context import context as state
from thinflow.core.registry import forget_eager_state
from thinflow.formats import protos
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.executors import Executor, current_executor


class Context:
    """The runtime as a whole."""

    def clear_kernel_cache(self) -> None:
        """Drops what eager ops keep between calls, such as the positions of seeded streams."""
        forget_eager_state()

    def executing_eagerly(self) -> bool:
        return state.graph is None

    def num_gpus(self) -> int:
        return len(inventory.logical_devices("GPU"))


def context() -> Context:
    return Context()


def _reset_context() -> None:
    """Tests call it before they divide the CPU into logical devices."""
    forget_eager_state()
    for piece in inventory.hardware():
        piece.splits = None
    inventory.changed()


def ensure_initialized() -> None:
    """Looks for the devices, as the first op would."""
    inventory.logical_devices()


def eager_mode() -> contextlib.AbstractContextManager[Any]:
    """A scope in which ops run at once, even inside a graph."""
    return contextlib.nullcontext() if state.graph is None else building(None)


def graph_mode() -> contextlib.AbstractContextManager[Any]:
    """A scope in which ops go into the default graph."""
    return tf.compat.v1.get_default_graph().as_default()


def tf2_enabled() -> bool:
    """Whether the program has not called `disable_v2_behavior`."""
    return tf.compat.v1.control_flow_v2_enabled() or tf.compat.v1.resource_variables_enabled()


def is_async() -> bool:
    return current_executor().is_async()


def new_executor(enable_async: bool) -> Executor:
    """An executor for `context.executor_scope`."""
    return Executor(enable_async)


def get_config() -> Any:
    """The `ConfigProto` of the present settings."""
    return protos.ConfigProto(
        allow_soft_placement=tf.config.get_soft_device_placement(),
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
    )


def get_device_name() -> str:
    """What the open device scopes name. It is empty outside any."""
    return state.device


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str


def list_local_devices(session_config: object = None) -> list[DeviceAttributes]:
    """The old way to list devices. No setting of a session changes which there are."""
    return [
        DeviceAttributes(device.name[device.name.index("/device:") :], device.kind)
        for device in inventory.logical_devices()
    ]


def pluggable_devices() -> list[bytes]:
    """The devices of TensorFlow's C plug-ins, on which Keras turns `jit_compile` off: none."""
    return []


def is_off() -> bool:
    """Stands for the questions about TensorFlow's other runtimes and compilers."""
    return False


def unneeded_hook(func: object) -> None:
    """Takes a function of Keras that only parts of TensorFlow that thinflow lacks would call."""
