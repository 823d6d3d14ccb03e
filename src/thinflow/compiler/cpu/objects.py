"""Has LLVM turn IR text into object code, on other cores while this thread goes on emitting."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from thinflow.compiler.cpu import linking, threads
from thinflow.compiler.cpu.target import Target

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

# One thread emits text no faster than this many compile it.
_MOST_HELPERS = 7


@functools.cache
def llvm() -> ModuleType:
    import llvmlite.binding as binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def new_machine(target: Target) -> TargetMachine:
    processor = llvm().Target.from_triple(llvm().get_process_triple())
    if linking.links_itself(target):
        return processor.create_target_machine(target.cpu, opt=2, reloc="pic", codemodel="small")
    return processor.create_target_machine(target.cpu, opt=2, jit=True)


_idle_machines: dict[Target, list[TargetMachine]] = collections.defaultdict(list)


class _Job:
    """The IR is explicit already, so it goes to the code generator with no optimiser before."""

    def __init__(self, text: str) -> None:
        self._context = llvm().create_context()
        self._module = llvm().parse_assembly(text, self._context)
        self._module.triple = llvm().get_process_triple()
        self._memory: object = None
        self._error = ctypes.c_char_p()

    def run(self, machine: TargetMachine) -> None:
        """Jobs share no context and no machine, so this goes past llvmlite's one lock.

        It is a single call because a helper has to wait for the GIL after each.
        """
        emit = llvm().ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        self._memory = emit(machine, self._module, 1, ctypes.byref(self._error))

    def close(self) -> None:
        """Left to the collector, the context might be freed before the module that lives in it."""
        self._module.close()
        self._context.close()

    def result(self) -> bytes:
        library, memory = llvm().ffi.lib, self._memory
        self.close()
        if not memory:
            raise RuntimeError(f"LLVM made no object code: {self._error.value!r}")
        start, size = library.LLVMPY_GetBufferStart(memory), library.LLVMPY_GetBufferSize(memory)
        content = ctypes.string_at(start, size)
        library.LLVMPY_DisposeMemoryBuffer(memory)
        return content


class Batch:
    """Texts that are being compiled. Only the thread that made it may use it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._jobs: dict[str, _Job] = {}
        self._waiting: collections.deque[_Job] = collections.deque()
        self._helpers: list[threading.Thread] = []

    def __contains__(self, key: str) -> bool:
        return key in self._jobs

    def add(self, key: str, text: str) -> None:
        self._jobs[key] = _Job(text)
        self._waiting.append(self._jobs[key])
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if len(self._helpers) < min(threads.thread_count() - 1, _MOST_HELPERS):
            helper = threading.Thread(target=self._work, args=[self._machine()], name="LLVM")
            # At exit no thread can start, and `finish` does all the work.
            with contextlib.suppress(RuntimeError):
                helper.start()
                self._helpers.append(helper)

    def _machine(self) -> TargetMachine:
        idle = _idle_machines[self._target]
        return idle.pop() if idle else new_machine(self._target)

    def _work(self, machine: TargetMachine) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._waiting.popleft().run(machine)
        _idle_machines[self._target].append(machine)

    def finish(self) -> Iterator[tuple[str, bytes]]:
        """Helps with what is left, and gives the object code for each key."""
        if self._waiting:
            self._work(self._machine())
        self._stop()
        while self._jobs:
            key, job = self._jobs.popitem()
            yield key, job.result()

    def close(self) -> None:
        """Drops the texts that nobody has asked for."""
        self._stop()
        while self._jobs:
            self._jobs.popitem()[1].close()

    def _stop(self) -> None:
        """Returns once LLVM is idle, so that a fork finds none of its locks taken."""
        self._waiting.clear()
        for helper in self._helpers:
            helper.join()
