"""What the staged runtime asks of a back end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from thinflow.compiler.ir import Builder, Value
from thinflow.core.graph import Operation
from thinflow.core.resources import Cell, DeviceValue
from thinflow.runtime.lowering.descriptions import Lower

Buffer: TypeAlias = np.ndarray | DeviceValue
"""The value of a tensor, in main memory or on a back end's device. It never changes."""


@dataclass(frozen=True)
class Compilation:
    """A program of primitives. Its weights are the parameters of the builder's prologue."""

    builder: Builder
    tensors: Sequence[Value]
    """The parameters that a call is given."""
    homes: Sequence[Value]
    """The parameters that are variables, which a call may assign."""
    results: Sequence[Value]


@dataclass(frozen=True, slots=True)
class Prepared:
    """What a program needs in each call and has worked out from its weights."""

    owner: object
    """Stands for the variables and captured tensors that it is for."""
    buffers: Sequence[Buffer]
    weights: Sequence[Buffer]


class Preparation(Protocol):
    prepared: Prepared | None
    """It is `None` whenever a weight may have changed."""


Direct: TypeAlias = Callable[..., list[np.ndarray] | None]
"""Takes a function's arguments. It gives `None` if this call has to go the general way."""


@dataclass(frozen=True)
class SteadyCall:
    """A call in which only the content of the first `count` values varies."""

    count: int
    tensors: tuple[int, ...]
    """The argument for each of the compilation's tensors."""
    outputs: tuple[int, ...]
    """The result that each of the function's outputs is."""
    preparation: Preparation
    owner: object


class Run(Protocol):
    """A program with every size known."""

    def __call__(
        self, prepared: Sequence[Buffer], tensors: Sequence[Buffer], cells: Sequence[Cell], /
    ) -> Sequence[Buffer]:
        """Gives the results, or raises `CheckFailed`. The caller holds the locks of the cells."""

    def direct(self, call: SteadyCall) -> Direct | None:
        """A quicker way to make such calls, if there is one."""


class Program(Protocol):
    def prepare(
        self, weights: Sequence[Buffer], identities: Sequence[Hashable]
    ) -> Sequence[Buffer]:
        """Does the work that depends on weights alone. Equal identities mean equal content."""

    def instantiate(self, symbols: Mapping[str, int]) -> Run: ...


class Backend(Hashable, Protocol):
    device_name: str
    """The full name of the device on which its programs run."""
    native: frozenset[str]
    """The names of the dtypes that its programs can hold."""
    symbolic_sizes: bool
    """Whether one program can serve many sizes."""
    free_reshapes: bool
    """Whether its buffers are arrays, so that one result serves in any shape."""
    stops_loops: bool
    """Whether a compiled loop can be cancelled."""

    keeps_plans: bool
    """Whether its programs can be pickled, to be kept on disk."""

    def cache_key(self) -> object:
        """Its `repr` shows all that the back end's programs depend on, besides their source."""

    def builder(self) -> Builder: ...

    def lowering_of(self, node: Operation) -> Lower | None: ...

    def compile(self, compilation: Compilation) -> Program: ...

    def to_host(self, value: Buffer) -> np.ndarray: ...

    def wait(self) -> None:
        """Raises the error of any check in this thread's calls that has not been looked at."""

    def send_ahead(self, arrays: Sequence[object]) -> None:
        """Is told of arrays that a call will soon be given."""

    def adopt(self, array: np.ndarray) -> Buffer:
        """A constant that later segments will be given in every call."""

    def read(self, cell: Cell) -> Buffer: ...

    def write(self, cell: Cell, value: Buffer) -> None: ...
