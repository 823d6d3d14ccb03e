"""The only way that a call goes upward: functions that `core` names and a higher layer fills."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


class Slots:
    """A slot is filled by importing its provider, which happens when it is first needed."""

    load_families: Callable[..., None]
    """(name) -> None: imports the family of an op, or with `None` every family."""
    run_function: Callable[..., list[Any]]
    """(graph, arrays) -> arrays: runs a `FuncGraph`, compiled. Captures come last."""
    bind_captures: Callable[..., Any]
    """(graph, captured arrays) -> the function from a list of its other arrays to its results."""
    run_lowering: Callable[..., list[Any]]
    """(op, attrs, arrays) -> arrays: the reference kernel of an op that has only a lowering."""
    run_compiled: Callable[..., list[Any] | None]
    """(op, attrs, arrays) -> arrays: one large eager op on compiled kernels, if it can be."""
    function_gradient: Callable[..., Any]
    """(node, upstream) -> gradients: the gradient of a call, a branch or a loop."""
    run_recorded: Callable[..., list[Any]]
    """(op, inputs, attrs) -> outputs: runs one of those eagerly while something records."""
    named_gradient: Callable[..., Any]
    """(name, node, upstream) -> gradients: the rule that is registered under a name."""
    open_dataset: Callable[..., Any]
    """(plan) -> reader: starts a pass over a dataset."""
    count_dataset: Callable[..., int]
    """(plan) -> cardinality."""
    fingerprint_dataset: Callable[..., int]
    """(plan) -> a hash of how the dataset was made."""
    shape_to_proto: Callable[..., Any]
    """(shape) -> TensorShapeProto."""
    graph_to_proto: Callable[..., Any]
    """(graph, add_shapes) -> GraphDef."""
    node_to_proto: Callable[..., Any]
    """(operation) -> NodeDef."""
    graph_scope: Callable[..., Any]
    """(graph, kind, argument) -> a name, device or control-dependency scope in that graph."""
    run_in_session: Callable[..., Any]
    """(fetch, feed_dict, session) -> its value, by default from the default session."""
    run_placed: Callable[..., list[Any]]
    """(op, inputs, attrs) -> outputs: chooses a device for an eager op, and issues it there."""
    place_constant: Callable[..., Any]
    """(tensor) -> the same on the device of the present scope."""
    place_variable: Callable[..., Any]
    """(cell) -> its handle on that device, or `None` if the device keeps its own variables."""
    means_host: Callable[..., bool]
    """(device name) -> whether ops in its scope simply run on the first CPU device."""
    require_traceable: Callable[..., None]
    """(device name): raises if a function cannot have a scope for it."""
    export_tensor: Callable[..., Any]
    """(tensor, **options) -> a DLPack capsule."""
    dlpack_device: Callable[..., tuple[int, int]]
    """(tensor) -> the type and the number of its device, as DLPack has them."""
    load_plugins: Callable[..., None]
    """(kind): registers the installed plug-ins of a kind, once."""
    register_plugin: Callable[..., Any]
    """(kind, plug-in): checks it and puts it to work."""
    optimize_graph: Callable[..., Any]
    """(graph, optimizers) -> graph: takes a `FuncGraph` through the optimizer plug-ins."""

    def __getattr__(self, name: str) -> Any:
        if name not in _PROVIDERS:
            raise AttributeError(name)
        importlib.import_module(f"thinflow.{_PROVIDERS[name]}")
        return self.__dict__[name]


_PROVIDERS = {
    "load_families": "ops",
    "run_function": "runtime.executable",
    "bind_captures": "runtime.executable",
    "run_placed": "runtime.devices.placement",
    "place_constant": "runtime.devices.placement",
    "place_variable": "runtime.devices.placement",
    "means_host": "runtime.devices.placement",
    "require_traceable": "runtime.devices.placement",
    "export_tensor": "runtime.devices.dlpack",
    "dlpack_device": "runtime.devices.dlpack",
    "load_plugins": "runtime.plugins.discovery",
    "register_plugin": "runtime.plugins.registry",
    "optimize_graph": "persistence.optimizing",
    "run_lowering": "ops.common.lowering",
    "run_compiled": "runtime.eager",
    "function_gradient": "autodiff.functions",
    "run_recorded": "autodiff.functions",
    "named_gradient": "autodiff.custom",
    "open_dataset": "datasets.readers",
    "count_dataset": "datasets.readers",
    "fingerprint_dataset": "datasets.codec",
    "shape_to_proto": "persistence.graph_export",
    "graph_to_proto": "persistence.graph_export",
    "node_to_proto": "persistence.graph_export",
    "graph_scope": "api.compat.v1._graphs",
    "run_in_session": "api.compat.v1._sessions",
}

slots = Slots()
