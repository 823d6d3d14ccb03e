"""The ops that read datasets, and optional values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from thinflow.core.graph import Application, FuncGraph
from thinflow.core.locks import new_lock
from thinflow.core.registry import op, raw
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, Gradients, InferredShape, InferredShapes
from thinflow.core.upward import upward
from thinflow.ops.data.datasets import ELEMENT_ATTRS, Closure
from thinflow.ops.state.tensor_list import sum_of, zeros_of

_COMPONENTS = "components: output_types"


class Cursor(Resource):
    """A position in a dataset, which threads may share."""

    def __init__(self) -> None:
        self.plan: Any = None
        self.reader: Any = None
        self.lock = new_lock()

    def start(self, plan: Any, *tuning: Any) -> None:
        with self.lock:
            self.plan, self.reader = plan, upward.datasets.open_dataset(plan, *tuning)

    def send_ahead(self, send: Callable[[Sequence[object]], None]) -> None:
        """Has a pipeline that ends by reading ahead pass each element to `send` as it does."""
        if self.reader is not None:
            self.reader.send_ahead(send)

    def advance(self) -> Sequence[np.ndarray] | None:
        """The next element, or `None` at the end."""
        with self.lock:
            if self.reader is None:
                raise FailedPreconditionError.of("The iterator has not been initialized.")
            try:
                return next(self.reader, None)
            except OutOfRangeError as error:  # Loops take that for the end of the data.
                raise InvalidArgumentError.of(f"The pipeline raised OutOfRange: {error}") from error


class Maybe(NamedTuple):
    """The content of an optional."""

    components: Sequence[np.ndarray] | None

    def zeros_like(self) -> Maybe:
        return self if self.components is None else Maybe(list(map(zeros_of, self.components)))

    def add(self, other: Maybe) -> Maybe:
        """The sum of two gradients. One without a value counts as zeros."""
        if self.components is None or other.components is None:
            return other if self.components is None else self
        return Maybe(
            [sum_of(*pair) for pair in zip(self.components, other.components, strict=True)]
        )


class _GivesElement:
    differentiable = False
    effects = True

    def shape(*inputs: Any, output_shapes: tuple[TensorShape, ...]) -> InferredShapes:
        return output_shapes


class _GivesScalar:
    differentiable = False

    def shape(*inputs: Tensor) -> InferredShape:
        return SCALAR


@op("AnonymousIteratorV3", "", "handle: resource", ELEMENT_ATTRS)
class AnonymousIteratorV3(_GivesScalar):
    stateful = True

    def kernel() -> Resource:
        return Cursor()


_NAMES = "container: string = '', shared_name: string = ''"


@op(
    "IteratorV2", "", "handle: resource", f"shared_name: string, container: string, {ELEMENT_ATTRS}"
)
class IteratorV2(_GivesScalar):
    stateful = True

    def state() -> Cursor:
        return Cursor()

    def kernel(shared: Array) -> object:
        return shared


@op("OneShotIterator", "", "handle: resource", f"dataset_factory: func, {ELEMENT_ATTRS}, {_NAMES}")
class OneShotIterator(_GivesScalar):
    """It has no kernel: a session puts the handle of its own state in the node's place."""

    stateful = True

    def state(*, dataset_factory: FuncGraph) -> Cursor:
        cursor = Cursor()
        cursor.start(Closure(dataset_factory, [])([])[0][()])
        return cursor


@op("MakeIterator", "dataset: variant, iterator: resource")
class MakeIterator:
    differentiable = False
    effects = True

    def kernel(dataset: Any, iterator: Any) -> None:
        iterator[()].start(dataset[()])


@op("IteratorGetNext", "iterator: resource", _COMPONENTS, ELEMENT_ATTRS)
class IteratorGetNext(_GivesElement):
    def kernel(iterator: Any) -> Sequence[Array]:
        element = iterator[()].advance()
        if element is None:
            raise OutOfRangeError.of("End of sequence")
        return element


@op("IteratorGetNextAsOptional", "iterator: resource", "optional: variant", ELEMENT_ATTRS)
class IteratorGetNextAsOptional(_GivesScalar):
    effects = True

    def kernel(iterator: Any) -> object:
        return Maybe(iterator[()].advance())


@op(
    "ReduceDataset",
    "input_dataset: variant, initial_state: Tstate, other_arguments: Targuments",
    _COMPONENTS,
    f"f: func, Tstate: list(type), Targuments: list(type), {ELEMENT_ATTRS}, "
    "use_inter_op_parallelism: bool = True, metadata: string = ''",
)
class ReduceDataset(_GivesElement):
    def kernel(
        dataset: Array, state: list[Array], captured: list[Array], *, f: FuncGraph
    ) -> Sequence[Array]:
        step = Closure(f, captured)
        for element in upward.datasets.open_dataset(dataset.item()):
            state = step([*state, *element])
        return state


@op(
    "DatasetToSingleElement",
    "dataset: variant",
    _COMPONENTS,
    f"{ELEMENT_ATTRS}, metadata: string = ''",
)
class DatasetToSingleElement(_GivesElement):
    def kernel(dataset: Array) -> Sequence[Array]:
        elements = list(itertools.islice(upward.datasets.open_dataset(dataset.item()), 2))
        if len(elements) != 1:
            raise ValueError(
                "Dataset had more than one element" if elements else "Dataset was empty"
            )
        return elements[0]


@op(
    "DatasetCardinality",
    "input_dataset: variant",
    "cardinality: int64",
    "cardinality_options: string = ''",
)
class DatasetCardinality(_GivesScalar):
    def kernel(dataset: Array) -> ArrayLike:
        return upward.datasets.count_dataset(dataset.item())


@op("DatasetFingerprint", "input_dataset: variant", "fingerprint: uint64")
class DatasetFingerprint(_GivesScalar):
    def kernel(dataset: Array) -> ArrayLike:
        return upward.datasets.fingerprint_dataset(dataset.item())


@op("OptionalNone", "", "optional: variant")
class OptionalNone(_GivesScalar):
    def kernel() -> object:
        return Maybe(None)


@op("OptionalHasValue", "optional: variant", "has_value: bool")
class OptionalHasValue(_GivesScalar):
    def kernel(optional: Any) -> ArrayLike:
        return optional[()].components is not None


@op(
    "OptionalFromValue",
    "components: Toutput_types",
    "optional: variant",
    "Toutput_types: list(type)",
)
class OptionalFromValue:
    def shape(components: list[Tensor]) -> InferredShape:
        return SCALAR

    def kernel(components: list[Array]) -> object:
        return Maybe(components)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        shapes = [tensor.shape for tensor in node.components]
        return raw.OptionalGetValue(upstream, output_types=node.Toutput_types, output_shapes=shapes)


def value_of(optional: Maybe) -> Sequence[np.ndarray]:
    if optional.components is None:
        raise InvalidArgumentError.of("The given optional does not have a value.")
    return optional.components


@op("OptionalGetValue", "optional: variant", _COMPONENTS, ELEMENT_ATTRS)
class OptionalGetValue:
    def shape(optional: Tensor, *, output_shapes: tuple[TensorShape, ...]) -> InferredShapes:
        return output_shapes

    def kernel(optional: Any) -> Sequence[Array]:
        return value_of(optional[()])

    def gradient(node: Application, upstream: list[Tensor]) -> Gradients:
        pairs = zip(upstream, node.outputs, strict=True)
        return raw.OptionalFromValue([raw.ZerosLike(x) if g is None else g for g, x in pairs])
