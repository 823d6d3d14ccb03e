"""What outlasts a call of a C kernel: variables, a plug-in's resources, and the cluster's keys."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType

from thinflow.capi.kernel_calls import KernelCall
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.structs import Struct
from thinflow.core import dtypes, errors
from thinflow.core.locks import new_lock
from thinflow.runtime.devices.base import Device
from thinflow.runtime.devices.inventory import find_device

_resources: dict[tuple[str, str, str], Struct] = {}
"""By device, container and name. As with TensorFlow's eager context, they are never destroyed."""
_lock = new_lock()


def device_of(call: KernelCall) -> Device | None:
    return find_device(call.device_name)


def create_resource(
    call: KernelCall, container: str, name: str, resource: Struct, destroy: Struct
) -> None:
    """It takes the resource over, so one that it cannot keep is destroyed."""
    with _lock:
        if (key := (call.device_name, container, name)) not in _resources:
            _resources[key] = resource
            return
    destroy(resource)
    raise errors.AlreadyExistsError.of(f"The resource {container}/{name} exists already.")


def find_or_create_resource(
    call: KernelCall,
    container: str,
    name: str,
    found: Struct,
    create: Struct,
    argument: Struct,
    destroy: Struct,
) -> None:
    found[0] = ffi.NULL
    with _lock:
        if (key := (call.device_name, container, name)) not in _resources:
            _resources[key] = create(argument)
        found[0] = _resources[key]


class VariableInfo:
    """A variable among the inputs of a call."""

    def __init__(self, call: KernelCall, index: int) -> None:
        if not 0 <= index < len(call.inputs) or call.inputs[index].dtype is not dtypes.resource:
            raise errors.InvalidArgumentError.of(f"The op has no variable as its input {index}.")
        self.call, self.index = call, index

    def lend(self) -> int:
        return self.call.lend_variable(self.index)


def lock_variables(variables: Sequence[VariableInfo]) -> None:
    """Nothing is left to do, since a call holds the locks of all its variables."""


def renew_variable(call: KernelCall, variable: VariableInfo) -> None:
    call.renew_variable(variable.index)


def agent_of(call: KernelCall) -> ModuleType | None:
    """The coordination service, which only a job of several workers has."""
    from thinflow.distribution import cluster, coordination

    return coordination if cluster.world() else None


def is_agent(agent: int) -> bool:
    return bool(agent)


def _service(agent: int) -> ModuleType:
    from thinflow.distribution import coordination

    if not agent:
        raise errors.InvalidArgumentError.of("The TF_CoordinationServiceAgent is NULL.")
    return coordination


def set_key(key: bytes, value: bytes, agent: int) -> None:
    _service(agent).set_key_value(key.decode(), value)


def get_key(key: bytes, agent: int) -> bytes:
    return _service(agent).get_key_value(key.decode())


def get_key_within(key: bytes, seconds: int, agent: int) -> bytes:
    if seconds <= 0:
        raise errors.InvalidArgumentError.of(f"A time-out has to be positive, not {seconds} s.")
    return _service(agent).get_key_value(key.decode(), seconds * 1000)


def get_key_now(key: bytes, agent: int) -> bytes:
    return _service(agent).try_get_key_value(key.decode())


def delete_key(key: bytes, agent: int) -> None:
    _service(agent).delete_key_value(key.decode())
