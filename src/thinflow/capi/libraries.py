"""Loads shared libraries that register devices, ops, kernels, optimizers and file systems."""

from __future__ import annotations

import ctypes
import logging
import os
from typing import Any

from thinflow.capi import importing, op_defs
from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.core.errors import FailedPreconditionError, NotFoundError
from thinflow.formats import protos
from thinflow.runtime import optimizers
from thinflow.runtime.plugins import registry

_OPTIMIZER_VERSION = 0, 0, 1
_OFF, _ON = 1, 2
_loaded: dict[int, list[str]] = {}
"""The ops of each library, by its handle. A library is never unloaded."""


def _opened(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, os.RTLD_NOW)
    except OSError as error:
        raise NotFoundError.of(str(error)) from None


class Library:
    def __init__(self, path: str) -> None:
        before, opened = set(op_defs.flags), _opened(path)
        if opened._handle not in _loaded:
            _start(opened, path)
            _loaded[opened._handle] = sorted(op_defs.flags.keys() - before)
        self.ops = _loaded[opened._handle]
        self.op_list = c.as_bytes(op_defs.op_list(self.ops))


def _start(opened: ctypes.CDLL, path: str) -> None:
    """Calls each of TensorFlow's entry points that the library has, in TensorFlow's order."""
    if hasattr(opened, "SE_InitPlugin"):
        from thinflow.capi.plugins.platforms import Platform

        registry.register_device(Platform(opened, path))
    if hasattr(opened, "TFNPD_InitPlugin"):
        from thinflow.capi.plugins.pjrt import PjrtPlatform

        registry.register_device(PjrtPlatform(opened, path))
    if hasattr(opened, "TF_InitKernel"):
        opened.TF_InitKernel()
    if hasattr(opened, "TF_InitGraph"):
        registry.register_optimizer(_Optimizer(path, opened.TF_InitGraph))


def load_file_systems(path: str) -> None:
    from thinflow.capi.plugins import file_systems

    if not hasattr(opened := _opened(path), "TF_InitPlugin"):
        raise NotFoundError.of(f"{path} has no function TF_InitPlugin, so it is no file system.")
    file_systems.load(opened, path)


class _Optimizer:
    """What a library's `TF_InitGraph` describes, as a plug-in."""

    interface_version = registry.INTERFACE_VERSION

    def __init__(self, path: str, describe: Any) -> None:
        self.name = path
        configs, self._methods = ffi.new("TP_OptimizerConfigs*"), ffi.new("TP_Optimizer*")
        params = ffi.new("TP_OptimizerRegistrationParams*")
        params.major_version, params.minor_version, params.patch_version = _OPTIMIZER_VERSION
        params.optimizer_configs, params.optimizer = configs, self._methods
        structs = {"params": params, "optimizer_configs": configs, "optimizer": self._methods}
        for struct in structs.values():
            struct.struct_size = ffi.sizeof(struct[0])
        with c.checked_status() as status:
            describe(ctypes.c_void_p(int(ffi.cast("uintptr_t", params))), ctypes.c_void_p(status))
        members = {f"struct_size in {name}": each.struct_size for name, each in structs.items()}
        members.update(device_type=params.device_type, optimize_func=self._methods.optimize_func)
        for member, value in members.items():
            if not value:
                raise FailedPreconditionError.of(f"The optimizer of {path} has no {member}.")
        self.device_type = c.text_of(params.device_type)
        self.passes = {name: getattr(configs, name, _ON) != _OFF for name in optimizers.PASSES} | {
            "model_pruning": configs.disable_model_pruning != _ON
        }
        create = self._methods.create_func
        self._data = create() if create else ffi.NULL

    def optimize(self, graph_def: Any, keep: list[str]) -> Any:
        item, given, result = (
            list(map(c.as_bytes, keep)),
            c.lib.TF_NewBuffer(),
            c.lib.TF_NewBuffer(),
        )
        try:
            c.fill_buffer(given, graph_def)
            with c.checked_status() as status:
                self._methods.optimize_func(self._data, given, id(item), result, status)
            return importing.parse(protos.GraphDef, c.bytes_at(result.data, result.length))
        finally:
            c.lib.TF_DeleteBuffer(given)
            c.lib.TF_DeleteBuffer(result)


def measure_names(item: list[bytes]) -> tuple[int, int]:
    return len(item), sum(map(len, item))


class _Listener(logging.Handler):
    def __init__(self, listener: Any) -> None:
        super().__init__()
        self._listener = listener

    def emit(self, record: logging.LogRecord) -> None:
        self._listener(c.as_bytes(record.getMessage()))


def add_log_listener(listener: Any) -> None:
    logging.getLogger("tensorflow").addHandler(_Listener(listener))
