"""Emits a kernel whose loop is written out: its body, once for each unit of work."""

from __future__ import annotations

from thinflow.compiler.cpu.frame import Frame
from thinflow.compiler.cpu.words import ARENA, FAULT_WORD
from thinflow.compiler.kernels import Written
from thinflow.compiler.native.translation import inline
from thinflow.compiler.native.views import FAULT, View


class BodyNest:
    """After `emit`, `units` is how many pieces threads can share and `cycles` estimates them."""

    def __init__(self, frame: Frame, kernel: Written) -> None:
        self.frame, self.node = frame, kernel.node
        self.buffers = kernel.buffers
        self.units, self.cycles = self.node.launch.units, self.node.launch.cycles

    def emit(self) -> None:
        frame, e, launch = self.frame, self.frame.e, self.node.launch
        views = [
            View(frame.address(x, 0), frame.parameter(x.size), x.dtype.numpy) for x in self.buffers
        ]
        sizes = [frame.parameter(size) for size in launch.sizes]
        with e.loop(frame.first, frame.last) as unit:
            inline(e, self.node.algorithm.body, unit, *views, *sizes, *launch.options)
        e.emit("ret void")
        # The body would have left a buffer. That is our mistake, which the driver reports.
        e.begin(FAULT)
        e.store(e.offset(e.word(e.arguments[0], ARENA, "ptr"), "i64", FAULT_WORD), 1)
