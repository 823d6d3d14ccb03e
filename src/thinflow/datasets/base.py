"""What every dataset is: a variant tensor that holds its plan, and the spec of its elements.

The other files each add a family of methods, and `dataset.py` puts them together.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from thinflow.core import dtypes, nest, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.shapes import as_shape
from thinflow.core.trackable import Trackable
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec
from thinflow.datasets import elements
from thinflow.datasets.iterators import Iterator, NumpyIterator
from thinflow.datasets.optional import HolderSpec
from thinflow.datasets.options import Options
from thinflow.datasets.tracing import trace_with_state
from thinflow.ops.data.datasets import INFINITE, UNKNOWN


class DatasetBase(Trackable, CompositeTensor):
    _public_class: ClassVar[Any]
    _element_spec: Any = None
    _options: Options | None = None
    _input_datasets: Sequence[Any] = ()

    def __init__(self, variant_tensor: Any) -> None:
        self._variant_tensor = variant_tensor

    @property
    def element_spec(self) -> Any:
        """The nest of specs that describes each element."""
        return self._element_spec

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec)

    def _inputs(self) -> list[Any]:
        return list(self._input_datasets)

    def _as_serialized_graph(self) -> Any:
        """A `GraphDef` that only outlines the stages, in which Keras 2 looks for a shuffle."""
        from thinflow.formats import protos

        outline, stages = protos.GraphDef(), [("stage", self)]
        for name, stage in stages:
            sources = [(f"{name}_{n}", source) for n, source in enumerate(stage._inputs())]
            kind = type(stage).__name__.lstrip("_")
            outline.node.add(name=name, op=kind, input=[each for each, _ in sources])
            stages += sources
        return convert_to_tensor(outline.SerializeToString())

    @staticmethod
    def _stacked(datasets: list[Any]) -> _NestedDatasets:
        spec = type_spec.type_spec_from_value(datasets)
        return _NestedDatasets(raw.Pack([each._variant_tensor for each in datasets]), spec)

    def _then(self, op: str, *inputs: Any, spec: Any = None, **attrs: Any) -> Self:
        """The result of a transformation. Its elements are like these unless `spec` says."""
        spec = self.element_spec if spec is None else spec
        return make(op, spec, self._variant_tensor, *inputs, sources=[self], **attrs)

    def __iter__(self) -> Iterator:
        """An iterator over the elements, eagerly or inside a `tf.function`."""
        if context.graph is not None and not context.graph.building_function:
            raise RuntimeError(
                "`tf.data.Dataset` only supports Python-style iteration in eager mode or within "
                "tf.function."
            )
        return Iterator._over(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """The number of elements, if it is finite and known without reading them."""
        if context.graph is not None:
            raise TypeError("`len` of a dataset is for eager mode. Use `cardinality()` here.")
        count = int(self.cardinality())
        if count in (INFINITE, UNKNOWN):
            raise TypeError(
                f"The dataset {'is infinite' if count == INFINITE else 'length is unknown'}."
            )
        return count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"

    def apply(self, transformation_func: Callable[[Any], Any]) -> Self:
        """`transformation_func(self)`, in a form that can be chained."""
        return checked(transformation_func(self), "The result of `transformation_func`")

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator whose elements hold NumPy values in the place of tensors."""
        if context.graph is not None:
            raise RuntimeError("`as_numpy_iterator()` is only supported in eager mode.")
        for spec in nest.flatten(self.element_spec):
            if isinstance(spec, HolderSpec):
                raise TypeError(f"`as_numpy_iterator()` does not support elements of {spec}.")
        return NumpyIterator(self)

    def cardinality(self) -> Any:
        """The number of elements, or `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return raw.DatasetCardinality(self._variant_tensor)

    def fingerprint(self) -> Any:
        """A uint64 that is equal for datasets that were made in the same way."""
        return raw.DatasetFingerprint(self._variant_tensor)

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one."""
        attrs = elements.attrs_of(self.element_spec)
        tensors = raw.DatasetToSingleElement(self._variant_tensor, name=name, **attrs)
        return elements.from_tensors(self.element_spec, tensors)

    def options(self) -> Options:
        """The options of this dataset and its inputs, which cannot be changed."""
        return Options()._merged(self._options or Options(), mutable=False)

    def with_options(self, options: Options, name: str | None = None) -> Self:
        """The same elements, with options that hold for the whole pipeline."""
        dataset = self._then("OptionsDataset", serialized_options="", name=name)
        dataset._options = self.options().merge(options)
        return dataset

    def reduce(
        self, initial_state: Any, reduce_func: Callable[..., Any], name: str | None = None
    ) -> Any:
        """The last state, where each element turns a state into `reduce_func(state, element)`."""
        state = elements.normalize(initial_state)
        traced, spec = trace_with_state(
            reduce_func, elements.spec_of(state), self.element_spec, "reduce"
        )
        tensors = raw.ReduceDataset(
            self._variant_tensor,
            elements.to_tensors(spec, state),
            traced.captures,
            f=traced.graph,
            name=name,
            **elements.attrs_of(spec),
        )
        return elements.from_tensors(spec, tensors)


def checked(value: Any, what: str) -> Any:
    if not isinstance(value, DatasetBase):
        raise TypeError(f"{what} must be a tf.data.Dataset, but it is {value!r:.200}.")
    return value


def int64(value: Any, default: Any = None) -> Any:
    return convert_to_tensor(default if value is None else value, dtypes.int64)


@functools.cache
def class_named(name: str) -> Any:
    """Programs print datasets, and the class's name tells what the last stage is."""
    return type(name, (DatasetBase._public_class,), {"__module__": "tensorflow.python.data.ops"})


def wrap(variant: Any, spec: Any, sources: Sequence[Any] = (), kind: str = "Variant") -> Any:
    """The dataset that a variant tensor holds. It inherits the options of its `sources`."""
    dataset = object.__new__(class_named(f"_{kind}Dataset"))
    dataset._variant_tensor, dataset._element_spec = variant, spec
    dataset._input_datasets = sources
    inherited = [source._options for source in sources if source._options is not None]
    if inherited:
        dataset._options = functools.reduce(Options.merge, inherited)
    return dataset


def make(op: str, spec: Any, *inputs: Any, sources: Sequence[Any] = (), **attrs: Any) -> Any:
    """The dataset that an op makes."""
    maker = getattr(raw, op)
    described = {k: v for k, v in elements.attrs_of(spec).items() if k in maker.attributes}
    variant = maker(*inputs, **described, **attrs)
    return wrap(variant, spec, sources, op.partition("Dataset")[0].lstrip("_"))


class _NestedDatasets(CompositeTensor):
    """A tensor of datasets, which has to be unbatched before they can be read."""

    def __init__(self, variant_tensor: Any, spec: DatasetSpec) -> None:
        self._variant_tensor, self._spec = variant_tensor, spec

    @property
    def _type_spec(self) -> DatasetSpec:
        return self._spec


@type_spec.register("tf.DatasetSpec")
class DatasetSpec(HolderSpec, BatchableTypeSpec):
    """Describes a dataset, or with a `dataset_shape` a tensor of them."""

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = as_shape(dataset_shape)

    @property
    def value_type(self) -> Any:
        return DatasetBase._public_class

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_spec, self._dataset_shape

    @property
    def _component_specs(self) -> Any:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: Any) -> Any:
        return value._variant_tensor

    def _from_components(self, components: Any) -> Any:
        if self._dataset_shape.rank == 0:
            return wrap(components, self._element_spec)
        return _NestedDatasets(components, self)

    def _batch(self, batch_size: int | None) -> DatasetSpec:
        return DatasetSpec(self._element_spec, [batch_size] + self._dataset_shape)

    def _unbatch(self) -> DatasetSpec:
        if self._dataset_shape.rank == 0:
            raise ValueError("A single dataset cannot be sliced. Give a list of datasets.")
        return DatasetSpec(self._element_spec, self._dataset_shape[1:])
