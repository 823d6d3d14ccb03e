"""Plans memory: which buffers are one, which variables update in place, and the arena's layout."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from thinflow.compiler.extents import Dim, hint, same
from thinflow.compiler.forms import Form, Var
from thinflow.compiler.homes import Stretches
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel, Load, Store
from thinflow.compiler.schedule import Block, Check, Control, Step, Transfer

_FOREVER = 1 << 60


@dataclass(eq=False)
class Storage:
    """Memory that one or more buffers occupy in turn. Times count steps in program order."""

    size: Dim
    first: int
    block: Block | None
    """The block in which it is first written."""
    writer: Kernel | None
    last: int = 0
    """Its last use. A use inside a loop counts as lasting to the loop's end."""
    outside: Value | None = None
    """The input, constant or output whose memory it is, if it is not in the arena."""
    merged: Storage | None = None
    transferred: bool = False
    """Whether it has a value of a variable, so that no later buffer may take it over."""


def byte_size(value: Value) -> Dim:
    return value.size * value.dtype.size


def copy_kernel(source: Value, destination: Value) -> Kernel:
    variables = [] if same(source.size, 1) else [Var("i", source.size)]
    form = Form(0, dict.fromkeys(variables, 1))
    load = Load("load", source.dtype, buffer=source, form=form)
    return Kernel(source.origin, variables, [load], [Store(destination, form, load)])


class Plan:
    """Plans `steps`, and changes them: copies that sharing makes needless go, and others come.

    A buffer that no step writes is outside the arena, and so is each of `outputs`.
    """

    def __init__(self, steps: list[Step], outputs: Iterable[Value]) -> None:
        self.main = Block(steps)
        self._storages: dict[Value, Storage] = {}
        self._times: dict[Step | Block, int] = {}
        self._reads: dict[Value, list[tuple[int, Step | Block]]] = {}
        self._clock = 0
        self._transfers: dict[Value, list[tuple[Transfer, Block]]] = {}
        self.unbroken: dict[Kernel, bool] = {}
        """The kernels that may not be cut short, and whether each has to follow the one before."""
        self._walk(self.main, [])
        for output in outputs:
            storage = self._touch(output, None)
            storage.outside, storage.last = output, _FOREVER
        self._share(self.main, None)
        self._keep_at_home()

    def storage(self, buffer: Value) -> Storage:
        storage = self._storages[buffer]
        while storage.merged is not None:
            storage = storage.merged
        return storage

    def _touch(self, buffer: Value, block: Block | None, writer: Kernel | None = None) -> Storage:
        if buffer not in self._storages:
            storage = Storage(byte_size(buffer), self._clock, block, writer)
            storage.outside = buffer if block is None else None
            self._storages[buffer] = storage
        storage = self._storages[buffer]
        storage.last = max(storage.last, self._clock)
        return storage

    def _read(self, buffer: Value, step: Step | Block, used: list[Value]) -> None:
        # An empty buffer has no writer, but it is no input either.
        computed = buffer.op not in ("parameter", "const") and same(buffer.size, 0)
        self._touch(buffer, self.main if computed else None)
        self._reads.setdefault(buffer, []).append((self._clock, step))
        used.append(buffer)

    def _walk(self, block: Block, used: list[Value]) -> None:
        for step in block.steps:
            self._clock += 1
            self._times[step] = self._clock
            if isinstance(step, Kernel):
                for load in step.loads():
                    self._read(load.buffer, step, used)
                for store in step.stores:
                    self._touch(store.buffer, block, step)
            elif isinstance(step, Check):
                for buffer in step.buffers:
                    self._read(buffer, step, used)
            elif isinstance(step, Transfer):
                self._transfers.setdefault(step.home, []).append((step, block))
                self._touch(step.home, None)
                if step.assigns:
                    self._read(step.buffer, step, used)
                self._touch(step.buffer, block).transferred = True
            else:
                self._walk_control(step, block, used)
        self._clock += 1
        self._times[block] = self._clock
        block.handovers = [pair for pair in block.handovers if pair[0].size != 0]
        for result, _ in block.handovers:
            self._read(result, block, used)

    def _walk_control(self, control: Control, block: Block, used: list[Value]) -> None:
        start = self._clock
        inside: list[Value] = []
        self._read(control.condition, control, used)
        places = [place for inner in control.blocks for _, place in inner.handovers]
        for place in places:
            self._touch(place, block)
        for inner in control.blocks:
            self._walk(inner, inside)
        self._clock += 1
        for buffer in inside if control.is_loop else ():
            if self._storages[buffer].first <= start or self._storages[buffer].outside is not None:
                self._touch(buffer, None)
        for place in places:
            self._touch(place, block)
        used += inside

    def _merge(self, storage: Storage, into: Storage) -> None:
        if storage.first < into.first:
            into.first, into.writer = storage.first, storage.writer
        into.last = max(into.last, storage.last)
        into.transferred |= storage.transferred
        into.outside = storage.outside if into.outside is None else into.outside
        storage.merged = into

    def _share(self, block: Block, loop: Control | None) -> None:
        # Within its loop's body, a variable is dead after its last read there.
        carried = {place: self._last_read(place, block) for _, place in block.handovers if loop}
        inner_last = {self.storage(place): last for place, last in carried.items()}
        kept: list[Step] = []
        for step in block.steps:
            if isinstance(step, Control):
                for inner in step.blocks:
                    self._share(inner, step if step.is_loop else None)
            if not (isinstance(step, Kernel) and self._elide_copy(step, block, inner_last)):
                kept.append(step)
        block.steps[:] = kept
        early, late = [], []
        for result, place in block.handovers:
            own, wanted = self.storage(result), self.storage(place)
            if own is wanted:
                continue
            if own in inner_last:  # It sits in another variable, which is about to be replaced.
                spare = Value("copy", (), result.shape, result.dtype)
                end = self._times[block]
                self._storages[spare] = Storage(own.size, end, block, None, end)
                early.append(copy_kernel(result, spare))
                late.append(copy_kernel(spare, place))
            elif (own.block is block and not own.transferred) and (
                not loop or self._can_replace(own, place, inner_last)
            ):
                own.first = max(own.first, wanted.first)
                self._merge(own, wanted)
            else:
                late.append(copy_kernel(result, place))
        block.steps += early + late

    def _last_read(self, buffer: Value, block: Block) -> int:
        """When the body last reads it, counting a read in a nested loop as that loop's end."""
        end = self._times[block]
        last = max((time for time, _ in self._reads.get(buffer, ()) if time <= end), default=0)
        for step in block.steps:
            if isinstance(step, Control):
                finish = self._times[step.blocks[-1]] + 1
                last = finish if self._times[step] <= last <= finish else last
        return last

    def _elide_copy(self, kernel: Kernel, block: Block, inner_last: dict[Storage, int]) -> bool:
        """Lets a copy take over its source's memory, if nothing needs the source afterwards."""
        source = kernel.copied()
        if source is None:
            return False
        target = kernel.stores[0].buffer
        old, new = self.storage(source), self.storage(target)
        if old is new:
            return True
        carried = old in inner_last
        local = old.block is block and old.outside is None and not old.transferred
        if new.writer is not kernel or not (carried or local):
            return False
        last, now = inner_last[old] if carried else old.last, self._times[kernel]
        if last > now + 1 or (last > now and not self._reads_in_step(source, target, last)):
            return False
        if carried:
            inner_last[old] = new.last
        self._merge(new, old)
        return True

    def _reads_in_step(self, source: Value, target: Value, time: int) -> bool:
        """Whether the step at `time` reads each element of one only to write it in the other."""
        steps = [step for when, step in self._reads.get(source, ()) if when == time]
        if not steps or not isinstance(steps[0], Kernel) or steps[0].serial:
            return False
        kernel = steps[0]
        written = {store.form.key for store in kernel.stores if store.buffer is target}
        operands = (kernel.product.left, kernel.product.right) if kernel.product else ()
        return source.dtype.size == target.dtype.size and all(
            load not in operands and written == {load.form.key}
            for load in kernel.loads()
            if load.buffer is source
        )

    def _replaces(self, new: Storage, old: Value, last: int) -> bool:
        if last != new.first or new.writer is None:
            return last < new.first
        targets = [store.buffer for store in new.writer.stores if self.storage(store.buffer) is new]
        return self._reads_in_step(old, targets[0], last)

    def _can_replace(self, own: Storage, place: Value, inner_last: dict[Storage, int]) -> bool:
        return self._replaces(own, place, inner_last[self.storage(place)])

    def _keep_at_home(self) -> None:
        """Puts the values of variables in their homes where it can, and copies the others."""
        blocks = {block: None for events in self._transfers.values() for _, block in events}
        stretches = {block: Stretches(block, self._times) for block in blocks}
        for home, events in self._transfers.items():
            for storage in self._at_home(events, stretches):
                self._merge(storage, self.storage(home))
        for block, found in stretches.items():
            kept, steps = dict(found.kept()), []
            # A stretch goes on past a step that turns out to do nothing, but cannot start there.
            started = False
            for step in block.steps:
                started = started and kept.get(step, False)
                actual = self._copy_for(step) if isinstance(step, Transfer) else step
                if actual is None or self._copies_onto_itself(actual):
                    continue
                steps.append(actual)
                if step in kept and isinstance(actual, Kernel):
                    self.unbroken[actual], started = started, True
            block.steps[:] = steps

    def _at_home(
        self, events: list[tuple[Transfer, Block]], stretches: dict[Block, Stretches]
    ) -> list[Storage]:
        """Goes from the last transfer to the first, keeping track of the next write to the home."""
        found: list[Storage] = []
        following = Storage(0, _FOREVER + 1, None, None)
        for number, (step, block) in reversed(list(enumerate(events))):
            own, now = self.storage(step.buffer), self._times[step]
            lasts = own.outside is None and self._replaces(following, step.buffer, own.last)
            if not step.assigns:
                found += [own] * lasts
                continue
            before = self._times[events[number - 1][0]] if number else 0
            fresh = own.block is block and own.first > before and own not in found
            if lasts and fresh and stretches[block].join(own.first, now):
                found.append(following := own)
            else:
                following = Storage(0, now, None, None)
        return found

    def _copy_for(self, step: Transfer) -> Kernel | None:
        source, target = (step.buffer, step.home) if step.assigns else (step.home, step.buffer)
        return None if same(source.size, 0) else copy_kernel(source, target)

    def _copies_onto_itself(self, step: Step) -> bool:
        source = step.copied() if isinstance(step, Kernel) else None
        return source is not None and self.storage(source) is self.storage(step.stores[0].buffer)  # type: ignore[union-attr]

    def layout(self) -> tuple[dict[Storage, int], list[list[Dim]]]:
        """Each arena storage's region, and for each region the sizes that it has to hold.

        Regions rather than offsets, so that one layout serves any value of the extents.
        """
        storages = {self.storage(buffer) for buffer in self._storages}
        inside = sorted((s for s in storages if s.outside is None), key=_arrival)
        regions: dict[Storage, int] = {}
        sizes: list[list[Dim]] = []
        room: list[int] = []
        busy: list[tuple[int, int]] = []
        free: list[tuple[int, int, int]] = []
        for storage in inside:
            while busy and -busy[-1][0] < storage.first:
                until, region = busy.pop()
                bisect.insort(free, (room[region], until, region))
            region = _best_fit(free, hint(storage.size), len(room))
            if region == len(room):
                room.append(0)
                sizes.append([])
            room[region] = max(room[region], hint(storage.size))
            sizes[region].append(storage.size)
            regions[storage] = region
            bisect.insort(busy, (-storage.last, region))
        return regions, sizes


def _arrival(storage: Storage) -> tuple[int, int, int]:
    return storage.first, storage.last, hint(storage.size)


def _best_fit(free: list[tuple[int, int, int]], size: int, otherwise: int) -> int:
    """Takes the smallest free region that is enough and not far too large, or else grows one."""
    place = bisect.bisect_left(free, (size,))
    if place < len(free) and free[place][0] <= 8 * size + 4096:
        return free.pop(place)[2]
    return free.pop(place - 1)[2] if place else otherwise


def buffers_read(steps: Sequence[Step]) -> dict[Value, None]:
    found: dict[Value, None] = {}
    for step in steps:
        if isinstance(step, Kernel):
            found.update((load.buffer, None) for load in step.loads())
        elif isinstance(step, Check):
            found.update(dict.fromkeys(step.buffers))
        elif isinstance(step, Transfer):
            found[step.buffer if step.assigns else step.home] = None
        else:
            found[step.condition] = None
            for block in step.blocks:
                found.update(buffers_read(block.steps))
    return found
