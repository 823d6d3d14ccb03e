"""A stage runs some host steps, then one compiled segment, then what that had to leave."""

from __future__ import annotations

import collections
import operator
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from thinflow.compiler import ir, statistics
from thinflow.compiler.cpu import jit
from thinflow.compiler.cpu.routine import Instance
from thinflow.compiler.extents import Extent, hint, source
from thinflow.core.context import building, context
from thinflow.core.locks import cached_property
from thinflow.runtime.backends.base import Direct
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.descriptions import PinsNeeded, Refusal
from thinflow.runtime.staging.facts import GraphFacts, Runner, Values
from thinflow.runtime.staging.inputs import MOST_CALLS, Binding, Inputs
from thinflow.runtime.staging.partition import Phase, partition
from thinflow.runtime.staging.plan_cache import PlanCache
from thinflow.runtime.staging.segment import Call, Segment, SegmentPlan
from thinflow.runtime.staging.variants import CallKind, Variant, Variants

# How many variants a step may cause before it is taken out, and how many once another has been.
_PATIENCE, _PATIENCE_LEFT = 8, 2
_VARIES = Refusal("its code would differ for ever other sizes", as_eager_op=True)
# What a segment leaves is looked through again. From this depth on it is halved first, so that many
# refusals in a row do not take quadratic time.
_HALVE_FROM_DEPTH, _HALVE_FROM_STEPS = 4, 32


class HostStep(NamedTuple):
    step: Step
    run: Runner
    reason: str
    dead: Sequence[int]
    """The registers that nothing needs afterwards."""


def stages_of(
    facts: GraphFacts,
    steps: Sequence[Step],
    refused: Mapping[Step, Refusal],
    kept: Container[int],
    depth: int = 0,
) -> list[Stage]:
    """Stages that run the steps. The `kept` registers are still needed after the last."""
    halve = depth >= _HALVE_FROM_DEPTH and len(steps) >= _HALVE_FROM_STEPS
    phases = partition(steps, refused, halve, facts.backend)
    ordered = [step for phase in phases for step in (*phase.host, *phase.native)]
    last_use = {n: step for step in ordered for n in (*step.inputs, *step.outputs)}
    dead: dict[Step, list[int]] = collections.defaultdict(list)
    for register, step in last_use.items():
        if register not in kept and register not in facts.constants:
            dead[step].append(register)
    return [Stage(facts, x, refused, dead, depth, n + depth > 0) for n, x in enumerate(phases)]


def _reason(step: Step, refusal: Refusal | None) -> str:
    if refusal is not None:
        return refusal.reason
    kinds = [each.name for each in step.node.attrs.output_dtypes if each.name not in ir.NATIVE]
    if step.node.op_def.lower is not None and kinds:
        return f"compiled code has no dtype {kinds[0]}"
    return "the op has no compiled form"


class _AllBut:
    def __init__(self, excluded: Container[int]) -> None:
        self._excluded = excluded

    def __contains__(self, register: object) -> bool:
        return register not in self._excluded


class Stage:
    def __init__(
        self,
        facts: GraphFacts,
        phase: Phase,
        refused: Mapping[Step, Refusal],
        dead: Mapping[Step, Sequence[int]],
        depth: int,
        follows_code: bool,
    ) -> None:
        self._facts, self._native, self._depth = facts, phase.native, depth
        self.host = [
            HostStep(x, facts.on_host(x, refused.get(x)), _reason(x, refused.get(x)), dead[x])
            for x in phase.host
        ]
        self._follows_code = follows_code and any(step.has_effects for step in phase.host)
        """Whether the host has effects that a failure earlier in the call has to prevent."""
        self._dying = {n for step in phase.native for n in dead[step]}
        self._withheld: dict[Step, Refusal] = {}
        self._misses: collections.Counter[Step] = collections.Counter()
        self._rests: dict[Hashable, list[Stage]] = {}
        self._start_over({})

    def _start_over(self, pinned: Mapping[int, set[Step]]) -> None:
        self.variants: Variants[Segment] = Variants()
        self._inputs = Inputs(self._facts, self._native, pinned)

    def run(self, values: Values) -> None:
        if self.host:
            self._run_on_host(values)
            if not self._native:
                return
        while True:
            inputs = self._inputs
            binding = inputs.binding
            if not binding.steady or (
                binding.held and not all(map(operator.is_, inputs.held_in(values), binding.held))
            ):
                binding = inputs.bind(values)
            call = binding.calls.get(key := inputs.key(values))
            if call is None and (call := self._choose(inputs, binding, key, values)) is None:
                continue
            if binding.steady:
                call(binding, values)
                break
            if call.run_if_unchanged(binding, values):
                break
        for register in call.segment.dead:
            values[register] = None  # type: ignore[call-overload]
        for stage in call.segment.rest:
            stage.run(values)

    def is_one_segment(self, values: Values) -> bool:
        """Whether `run` would leave nothing to the host. It compiles, but runs nothing."""
        while not self.host:
            inputs = self._inputs
            binding, key = inputs.bind(values), inputs.key(values)
            if call := binding.calls.get(key) or self._choose(inputs, binding, key, values):
                return not call.segment.rest
        return False

    def forget_binding(self) -> None:
        """Lets go of the variables of the last call."""
        binding, self._inputs.binding = self._inputs.binding, Binding()
        for segment in (
            {call.segment for call in list(binding.calls.values())} if binding.held else ()
        ):
            segment.forget_binding()
            for stage in segment.rest:
                stage.forget_binding()

    def direct(self, values: Values, count: int, outputs: Sequence[int]) -> Direct | None:
        """The direct form of a call that has just run, if only its first `count` values vary."""
        inputs = self._inputs
        binding = inputs.binding
        if self.host or inputs.pinned or inputs.lists or not binding.steady:
            return None
        if min(inputs.held, default=count) < count:
            return None
        if not all(map(operator.is_, inputs.held_in(values), binding.held)):
            return None
        call = binding.calls.get(inputs.key(values))
        return call and call.direct(binding, count, outputs)

    def _run_on_host(self, values: Values) -> None:
        if not context.plain:  # A kernel may run the user's Python, which must do so eagerly.
            with building(None):
                return self._run_on_host(values)
        if self._follows_code:
            self._facts.backend.wait()
        statistics.counts["host steps"] += len(self.host)
        observer = Instance.observer
        for step, run, reason, dead in self.host:
            begun = observer.begin() if observer else (0, 0)
            outputs = step.outputs
            values[outputs.start : outputs.stop] = run([values[n] for n in step.inputs])
            for register in dead:
                values[register] = None  # type: ignore[call-overload]
            if observer:
                observer.host_step(step.node, reason, begun)

    def _choose(
        self, inputs: Inputs, binding: Binding, key: Hashable, values: Values
    ) -> Call | None:
        """Gives `None` if the inputs have to be looked at anew."""
        kind, variants = inputs.kind(values, binding), self.variants
        found = variants.find(kind) if inputs is self._inputs else None
        if found is None or inputs is not self._inputs:
            with jit.compiling():
                if inputs is not self._inputs:
                    return None
                found = self.variants.find(kind) or self._specialize(binding, kind, values)
            if found is None:
                return None
        if len(binding.calls) >= MOST_CALLS:
            binding.calls.clear()
        call = binding.calls[key] = Call(*found)
        return call

    def _withholds_culprits(self, kind: CallKind) -> bool:
        """Takes out the steps that keep needing new code, so that the others can keep theirs."""
        self._misses.update(self.variants.culprits(kind, self._inputs.pinned))
        most = _PATIENCE_LEFT if self._withheld else _PATIENCE
        culprits = {step for step, count in self._misses.items() if count >= most}
        if culprits:
            self._withheld |= dict.fromkeys(culprits, _VARIES)
            self._misses.clear()
            pinned = {n: steps - culprits for n, steps in self._inputs.pinned.items()}
            self._start_over({n: steps for n, steps in pinned.items() if steps})
        return bool(culprits)

    def _specialize(
        self, binding: Binding, kind: CallKind, values: Values
    ) -> tuple[Segment, dict[str, int]] | None:
        if self._withholds_culprits(kind):
            return None
        facts, inputs, backend = self._facts, self._inputs, self._facts.backend
        sizes = self.variants.generalize(kind) if backend.symbolic_sizes else kind.numbers
        symbols = {source(size): hint(size) for size in sizes if isinstance(size, Extent)}
        withheld = [n for n, step in enumerate(self._native) if step in self._withheld]
        pattern = backend.cache_key(), kind.structure, kind.contents, sizes, inputs.held, withheld
        plan = self._plans.load(pattern, symbols)
        if plan is None:
            builder, given = backend.builder(), inputs.describe(values, binding, sizes)
            from thinflow.runtime.staging.assembly import plan_segment

            plan = plan_segment(builder, facts, self._native, given, self._withheld, self._dying)
            self._plans.store(pattern, plan)
        if isinstance(plan, PinsNeeded):
            self._start_over(inputs.pinned | plan.registers)
            return None
        segment = self._segment_of(plan)
        # Shape rules judge by the sizes of this very call, so their verdict holds for no other.
        if not plan.has_bad_operands:
            variant = Variant(kind, sizes, plan.guards, plan.guard_owners, segment)
            if self.variants.add(variant):
                inputs.forget_calls()
        return segment, symbols

    @cached_property
    def _plans(self) -> PlanCache:
        return PlanCache(self._facts, self._native, sorted(self._dying))

    def _segment_of(self, plan: SegmentPlan) -> Segment:
        used_later = {n for step in plan.deferred for n in step.inputs}
        internal = {n for step in self._native for n in step.outputs}
        dead = [n for n in self._dying if n not in used_later and n not in internal]
        ways = (
            (step, x.in_laps, x.as_eager_op, x.mistake is None) for step, x in plan.refused.items()
        )
        key = tuple(plan.deferred), frozenset(ways)
        if key not in self._rests:
            kept, depth = _AllBut(self._dying), self._depth + 1
            self._rests[key] = stages_of(self._facts, plan.deferred, plan.refused, kept, depth)
        return Segment(self._facts.backend, plan, dead, self._rests[key])
