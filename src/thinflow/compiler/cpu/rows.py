"""Emits a chain: one loop over the rows, and inside it the loops of each part."""

from __future__ import annotations

from thinflow.compiler.cpu.elements import stored_as
from thinflow.compiler.cpu.emitter import Reg
from thinflow.compiler.cpu.frame import Cursor, Frame, Parameter
from thinflow.compiler.cpu.loops import LoopNest
from thinflow.compiler.extents import Dim, same
from thinflow.compiler.forms import Form, Var
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Chain, Kernel

_MOST_FETCHED = 4


class _PartFrame(Frame):
    """Its parameters are the chain's, and its scratch buffers are on the stack."""

    def __init__(self, whole: Frame, part: Kernel, scratch: dict[Value, Reg]) -> None:
        super().__init__(whole.e, part, whole.target)
        self._whole, self._scratch = whole, scratch

    def parameter(self, content: Parameter, element: str = "i64") -> Reg:
        return self._whole.parameter(content, element)

    def address(self, buffer: Value, offset: Dim) -> Reg:
        if buffer not in self._scratch:
            return self._whole.address(buffer, offset)
        return self.e.offset(self._scratch[buffer], stored_as(buffer.dtype), int(offset))


class RowNest:
    """After `emit`, `units` is how many pieces threads can share and `cycles` estimates them."""

    def __init__(self, frame: Frame) -> None:
        assert isinstance(frame.kernel, Chain)
        self.frame, self.chain = frame, frame.kernel
        sizes = self.chain.scratch.items()
        scratch = {x: frame.e.stack(size, stored_as(x.dtype)) for x, size in sizes}
        self.nests = [
            (LoopNest(_PartFrame(frame, part, scratch), is_part=True), row)
            for part, row in self.chain.parts
        ]
        self.units = self.chain.rows
        self.cycles = self.chain.rows * sum(nest.cycles for nest, _ in self.nests)
        self._fetch_next_row(*max(self.nests, key=lambda pair: pair[0].cycles))

    def _fetch_next_row(self, nest: LoopNest, row: Var) -> None:
        """While the slowest part computes, memory would otherwise stand idle."""
        loops = nest.loops + nest.reducing
        if len(loops) == 1:
            size, chain = loops[0].extent, self.chain
            edge = [*(load.buffer for load in chain.loads()), *(x.buffer for x in chain.stores)]
            whole = [x for x in dict.fromkeys(edge) if same(x.size, chain.rows * size)]
            form = Form(size, {row: size, loops[0].var: 1})
            nest.fetched = [(buffer, form) for buffer in whole[:_MOST_FETCHED]]

    def emit(self) -> None:
        first, last = self.frame.e.arguments[2:]
        with self.frame.e.loop(first, last, nonempty=True) as index:
            for nest, row in self.nests:
                nest.emit(Cursor(nest.frame).at({row: index}))
