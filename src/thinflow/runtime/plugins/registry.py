"""Checks a plug-in and puts it to work. Entry points and programs use the same functions."""

from __future__ import annotations

import re
from typing import Any

from thinflow.core.catalog import OPS
from thinflow.core.errors import AlreadyExistsError, FailedPreconditionError
from thinflow.core.opdef import OpDef
from thinflow.core.registry import Op, define_op
from thinflow.runtime import optimizers
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.custom import MEMBERS, register_custom_device, require_members

INTERFACE_VERSION = 1
_SIGNATURE = ("interface_version", "name", "inputs", "outputs", "attrs", "allowed")


def _checked(plugin: Any, kind: str, texts: tuple[str, ...], methods: tuple[str, ...] = ()) -> str:
    """Refuses a plug-in that breaks the interface. Gives the words for it in a message."""
    role = f"The {kind} plug-in {getattr(plugin, '__name__', type(plugin).__name__)}"
    if not hasattr(plugin, "interface_version"):
        raise FailedPreconditionError.of(f"{role} has no member 'interface_version'.")
    if plugin.interface_version != INTERFACE_VERSION:
        raise FailedPreconditionError.of(
            f"{role} has the interface_version {plugin.interface_version!r}, but this thinflow "
            f"has version {INTERFACE_VERSION}."
        )
    for member in texts:
        if not isinstance(getattr(plugin, member, None), str):
            raise FailedPreconditionError.of(f"{role} has no member {member!r} that is a string.")
    require_members(plugin, methods, role)
    return role


def _instance(plugin: Any) -> Any:
    return plugin() if isinstance(plugin, type) else plugin


def register_device(plugin: Any) -> None:
    """Adds a type of device: a custom one with `execute`, or hardware with a `pjrt_platform`."""
    # A C plug-in lists its `hardware` itself.
    is_pjrt, is_native = hasattr(plugin, "pjrt_platform"), hasattr(plugin, "hardware")
    texts = ("device_type", "pjrt_platform") if is_pjrt else ("device_type",)
    role = _checked(plugin, "device", texts, () if is_pjrt or is_native else MEMBERS)
    kind = plugin.device_type
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", kind):
        raise FailedPreconditionError.of(f"{role} needs a device_type in capitals, not {kind!r}.")
    if inventory.is_taken(kind) if is_native else kind in inventory.finders:
        raise AlreadyExistsError.of(f"There already is a type of device named {kind}.")
    if is_native:
        found = [inventory.Hardware(kind, n, *each) for n, each in enumerate(plugin.hardware())]
        inventory.add_accelerator(kind, lambda: found)
    elif is_pjrt:
        inventory.finders[kind] = lambda: inventory.pjrt_hardware(kind, plugin.pjrt_platform)
        inventory.changed()
    else:
        register_custom_device(_instance(plugin), f"/device:{kind}:0")


def register_op(plugin: Any) -> Op:
    """Adds an op from a class with its signature and rules. It appears in `tf.raw_ops`."""
    rules = ("shape", "lower" if hasattr(plugin, "lower") else "kernel")
    role = _checked(plugin, "op", ("name", "inputs", "outputs"), rules)
    if plugin.name in OPS:
        raise AlreadyExistsError.of(f"There already is an op named {plugin.name}.")
    members = {
        name: getattr(plugin, name)
        for name in dir(plugin)
        if not name.startswith("_") and name not in _SIGNATURE
    }
    for name in members:
        if not hasattr(OpDef, name):
            raise FailedPreconditionError.of(f"{role} has {name!r}, which is no rule or flag.")
    signature = plugin.inputs, plugin.outputs, getattr(plugin, "attrs", "")
    allowed = {name: frozenset(kinds) for name, kinds in getattr(plugin, "allowed", {}).items()}
    try:
        Op(plugin.name, *signature, allowed).attributes  # noqa: B018
    except Exception as error:
        raise FailedPreconditionError.of(f"{role} has a faulty signature: {error}") from None
    return define_op(plugin.name, *signature, allowed, **members)


def register_optimizer(plugin: Any) -> None:
    """Adds an optimizer, which rewrites each function's `GraphDef` before its first call."""
    role = _checked(plugin, "optimizer", ("name",), ("optimize",))
    for name in getattr(plugin, "passes", {}):
        if name not in optimizers.PASSES:
            raise FailedPreconditionError.of(
                f"{role} switches the pass {name!r}. The passes are {', '.join(optimizers.PASSES)}."
            )
    if plugin.name in optimizers.optimizers:
        raise AlreadyExistsError.of(f"There already is an optimizer named {plugin.name}.")
    optimizers.optimizers[plugin.name] = _instance(plugin)


def unregister_optimizer(name: str) -> None:
    """Removes an optimizer. Functions that have run keep what it made of them."""
    del optimizers.optimizers[name]


def register_file_system(plugin: Any, may_shadow: bool = False) -> None:
    """Adds a subclass of `fsspec.AbstractFileSystem`, for paths that start `protocol://`.

    With `may_shadow` the scheme may be one that fsspec knows, whose other users are not affected.
    """
    import fsspec

    from thinflow.formats import schemes

    role = _checked(plugin, "file system", ("protocol",))
    base = fsspec.AbstractFileSystem
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise FailedPreconditionError.of(f"{role} is no subclass of fsspec.AbstractFileSystem.")
    for member in ("protocol", "ls", "_open"):
        if getattr(plugin, member) is getattr(base, member):
            raise FailedPreconditionError.of(f"{role} has no member {member!r} of its own.")
    scheme = plugin.protocol  # type: ignore[attr-defined]
    is_known = scheme in {*fsspec.available_protocols(), *fsspec.registry}
    if scheme in {"", "file", "ram", *schemes.plugged} or (is_known and not may_shadow):
        raise AlreadyExistsError.of(f"There already is a file system for {scheme}://.")
    schemes.plugged[scheme] = plugin
    if not is_known:
        fsspec.register_implementation(scheme, plugin)


REGISTER_BY_KIND = {
    "devices": register_device,
    "ops": register_op,
    "optimizers": register_optimizer,
    "file_systems": register_file_system,
}
