"""Emits a kernel whose loop is written out: its body, once for each unit of work."""

from __future__ import annotations

import functools
from collections.abc import Callable

from thinflow.compiler.cpu.emitter import Module
from thinflow.compiler.cpu.frame import Address, Parameter
from thinflow.compiler.cpu.words import ARENA, FAULT_WORD
from thinflow.compiler.kernels import Written
from thinflow.compiler.native.translation import inline
from thinflow.compiler.native.views import FAULT, View
from thinflow.core.dtypes import DType


def emit_body(kernel: Written) -> tuple[str, list[Parameter]]:
    """The text, and its parameters: each buffer's address and length, and then the sizes."""
    launch, dtypes = kernel.node.launch, tuple(x.dtype for x in kernel.buffers)
    parameters: list[Parameter] = []
    for buffer in kernel.buffers:
        parameters += Address(buffer, 0), buffer.size
    text = _text(kernel.node.algorithm.body, dtypes, len(launch.sizes), *launch.options)
    return text, [*parameters, *launch.sizes]


@functools.lru_cache(128, typed=True)
def _text(
    body: Callable[..., None], dtypes: tuple[DType, ...], sizes: int, *options: object
) -> str:
    module = Module()
    with module.function("entry", "void", "ptr", "ptr", "i64", "i64") as e:
        bases, words, first, last = e.arguments
        views = []
        for number, dtype in enumerate(dtypes):
            slot, offset, length = (e.word(words, 3 * number + word) for word in range(3))
            views.append(
                View(e.offset(e.word(bases, slot, "ptr"), "i8", offset), length, dtype.numpy)
            )
        numbers = [e.word(words, 3 * len(dtypes) + number) for number in range(sizes)]
        with e.loop(first, last) as unit:
            inline(e, body, unit, *views, *numbers, *options)
        e.emit("ret void")
        # The body would have left a buffer. That is our mistake, which the driver reports.
        e.begin(FAULT)
        e.store(e.offset(e.word(bases, ARENA, "ptr"), "i64", FAULT_WORD), 1)
    return module.text()
