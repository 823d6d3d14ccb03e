"""Chooses the emitter for a kernel."""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import NamedTuple

from thinflow.compiler.cpu.emitter import Module
from thinflow.compiler.cpu.frame import Address, Frame, Parameter
from thinflow.compiler.cpu.loops import LoopNest
from thinflow.compiler.cpu.products import ProductNest
from thinflow.compiler.cpu.rows import RowNest
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.extents import Dim, is_static
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Chain, Kernel, Written
from thinflow.core.dtypes import DType


class Emitted(NamedTuple):
    text: str
    parameters: list[Parameter]
    units: Dim
    """How many pieces of work threads can share."""
    cycles: Dim
    """An estimate for all units together."""


class _Fingerprint(pickle.Pickler):
    """Writes all of a kernel but where it came from, and lists its buffers in a fixed order."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(file := io.BytesIO())
        self._origins = {id(origin) for origin in (kernel.origin, *kernel.origins)}
        self.buffers: list[Value] = []
        self.dump(kernel)
        self.content = file.getvalue()

    def reducer_override(self, item: object) -> tuple[type, tuple[object, ...]]:
        if isinstance(item, Value):
            self.buffers.append(item)
            return list, ([item.dtype, item.size],)
        if isinstance(item, DType):
            return str, (item.name,)
        return (list, ()) if id(item) in self._origins else NotImplemented


class Emitters:
    """For the kernels of one program. The layers of a deep model repeat, and are emitted once."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._known: dict[bytes, tuple[Emitted, list[Value]]] = {}

    def emit(self, kernel: Kernel) -> Emitted:
        if isinstance(kernel, Written):
            from thinflow.compiler.cpu.bodies import emit_body  # Few programs need its translator.

            return Emitted(*emit_body(kernel), kernel.node.launch.units, kernel.node.launch.cycles)
        own = _Fingerprint(kernel)
        if own.content not in self._known:
            self._known[own.content] = _emit(kernel, self._target), own.buffers
        emitted, buffers = self._known[own.content]
        renamed = dict(zip(buffers, own.buffers, strict=True))
        parameters = [
            Address(renamed[x.buffer], x.offset) if isinstance(x, Address) else x
            for x in emitted.parameters
        ]
        return emitted._replace(parameters=parameters)


def _emit(kernel: Kernel, target: Target) -> Emitted:
    if kernel.product:
        product = ProductNest(kernel, target)
        return Emitted(*product.emit(), product.units, product.cycles)
    module = Module()
    with module.function("entry", "void", "ptr", "ptr", "i64", "i64") as e:
        frame = Frame(e, kernel, target)
        nest = RowNest(frame) if isinstance(kernel, Chain) else LoopNest(frame)
        always = is_static([kernel.length])
        with contextlib.nullcontext() if always else e.when(frame.parameter(kernel.length) > 0):
            nest.emit()
    return Emitted(module.text(), frame.parameters, nest.units, nest.cycles)
