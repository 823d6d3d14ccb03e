"""Chooses the emitter for a kernel."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from thinflow.compiler.cpu.emitter import Module
from thinflow.compiler.cpu.frame import Frame, Parameter
from thinflow.compiler.cpu.loops import LoopNest
from thinflow.compiler.cpu.products import ProductNest
from thinflow.compiler.cpu.rows import RowNest
from thinflow.compiler.cpu.target import Target
from thinflow.compiler.extents import Dim, is_static
from thinflow.compiler.kernels import Chain, Kernel, Written


class Emitted(NamedTuple):
    text: str
    parameters: list[Parameter]
    units: Dim
    """How many pieces of work threads can share."""
    cycles: Dim
    """An estimate for all units together."""


def emit(kernel: Kernel, target: Target) -> Emitted:
    if isinstance(kernel, Written):
        from thinflow.compiler.cpu.bodies import emit_body  # Few programs need its translator.

        return Emitted(*emit_body(kernel), kernel.node.launch.units, kernel.node.launch.cycles)
    module = Module()
    with module.function("entry", "void", "ptr", "ptr", "i64", "i64") as e:
        frame = Frame(e, kernel, target)
        nest = _nest_for(frame)
        always = is_static([kernel.length])
        with contextlib.nullcontext() if always else e.when(frame.parameter(kernel.length) > 0):
            nest.emit()
    return Emitted(module.text(), frame.parameters, nest.units, nest.cycles)


def _nest_for(frame: Frame) -> RowNest | ProductNest | LoopNest:
    if isinstance(frame.kernel, Chain):
        return RowNest(frame)
    return ProductNest(frame) if frame.kernel.product else LoopNest(frame)
