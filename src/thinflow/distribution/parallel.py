"""The parallel device: a custom device that runs each op on all of its components at once."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

from thinflow.core import nest
from thinflow.core.context import building, context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.device_names import full_name
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.core.locks import cached_property, new_mutex
from thinflow.core.tensor import Tensor
from thinflow.core.variable import is_variable
from thinflow.distribution.groups import run_together
from thinflow.runtime.devices.base import Call
from thinflow.runtime.devices.custom import (
    CustomTensor,
    register_custom_device,
    unregister_custom_device,
)
from thinflow.runtime.devices.placement import copy_to, named_device

_NUMBERS = itertools.count()


class ParallelDevice:
    """Inside `with device:`, a tensor has one value for each component, and so has every result."""

    def __init__(self, components: Sequence[Any], name: str | None = None) -> None:
        if not components:
            raise ValueError("A ParallelDevice needs at least one component.")
        self.components = tuple(full_name(getattr(each, "name", each)) for each in components)
        self._name = register_custom_device(self, name or f"/device:CUSTOM:{next(_NUMBERS)}")
        # A thread for each component, so that one can wait in a collective for the others.
        self._threads = [concurrent.futures.ThreadPoolExecutor(1) for _ in self.components]
        self._issuing = new_mutex()
        self._outer = threading.local()

    def close(self) -> None:
        """Frees its name and its threads."""
        unregister_custom_device(self._name)
        for thread in self._threads:
            thread.shutdown()

    def __enter__(self) -> ParallelDevice:
        self._require_eager()
        vars(self._outer).setdefault("devices", []).append(context.device)
        context.move_to(self._name)
        return self

    def __exit__(self, *exception: Any) -> None:
        context.move_to(self._outer.devices.pop())

    def _require_eager(self) -> None:
        if context.graph is not None:
            raise NotImplementedError(
                "A ParallelDevice cannot be used in a tf.function. Call the function in its scope."
            )

    @cached_property
    def device_ids(self) -> Any:
        """A tensor that holds each component's position."""
        with building(None):
            return self.pack([convert_to_tensor(n, "int64") for n in range(len(self.components))])

    def pack(self, tensors: Sequence[Any]) -> Any:
        """One nest of parallel tensors from a nest of tensors for each component."""
        self._require_eager()
        if len(tensors) != len(self.components):
            raise ValueError(
                f"pack needs one value for each of {len(self.components)} components, but got "
                f"{len(tensors)}."
            )

        def joined(*parts: Any) -> CustomTensor:
            with building(None):
                return self._joined(
                    list(map(self._placed, map(convert_to_tensor, parts), self.components))
                )

        return nest.map_structure(joined, *tensors, expand_composites=True)

    def unpack(self, parallel_tensor: Any) -> list[Any]:
        """For each component, its part of a nest of parallel tensors and variables."""
        self._require_eager()
        values = nest.map_structure(lambda x: x.value() if is_variable(x) else x, parallel_tensor)
        leaves = nest.flatten(values, expand_composites=True)
        for leaf in leaves:
            if not isinstance(leaf, Tensor):
                raise ValueError(f"unpack needs tensors or variables, but got {leaf!r}.")
        parts = [
            (leaf if self._owns(leaf) else self.copy_to_device(leaf)).content for leaf in leaves
        ]
        with building(None):
            return [
                nest.pack_sequence_as(values, [each[n] for each in parts], expand_composites=True)
                for n in range(len(self.components))
            ]

    def _owns(self, tensor: Any) -> bool:
        return isinstance(tensor, CustomTensor) and tensor.device == self._name

    def _placed(self, tensor: Any, component: str) -> Any:
        return copy_to(tensor, named_device(component).name)

    def _joined(self, parts: list[Any]) -> CustomTensor:
        first = parts[0]
        if any(part.dtype is not first.dtype for part in parts):
            raise InvalidArgumentError.of(
                f"The components of a tensor need one dtype, but have {[p.dtype for p in parts]}."
            )

        def shape() -> Any:
            shapes = (part.shape for part in parts)
            return functools.reduce(lambda a, b: a.most_specific_compatible_shape(b), shapes)

        return CustomTensor(self._name, parts, first.dtype, shape, first.handle_data)

    def copy_to_device(self, tensor: Any) -> CustomTensor:
        """The same value on every component."""
        return self._joined([self._placed(tensor, component) for component in self.components])

    def copy_from_device(self, tensor: Any) -> Any:
        """Refuses, since a parallel tensor has no one value."""
        raise UnimplementedError.of(
            f"A tensor on {self._name} has a value for each component. Get them with unpack."
        )

    def _parts(self, call: Call, number: int, tensor: Any) -> list[Any]:
        if self._owns(tensor):
            return tensor.content
        # Sizes, a function's captures and a gradient's constants are made outside the scope.
        captured = call.op.has_functions and number >= len(
            getattr(call.attrs.get("f"), "parameters", ())
        )
        implied = tensor.dtype.is_integer or captured or call.scope != self._name
        if not (implied and tensor.dtype.is_numpy_compatible):
            raise InvalidArgumentError.of(
                f"Input {number} of {call.op.name} is on {tensor.device}, not on the parallel "
                "device. Put it there with pack, or make it inside the device's scope."
            )
        return self.copy_to_device(tensor).content

    def execute(self, call: Call) -> list[Any]:
        """Runs the op on every component. The first failure cancels the others, and is raised."""
        parts = [self._parts(call, *pair) for pair in enumerate(call.inputs)]
        results = run_together(
            self._threads,
            self._issuing,
            lambda index: call.run(self.components[index], [each[index] for each in parts]),
        )
        return [self._joined(list(outputs)) for outputs in zip(*results, strict=True)]
