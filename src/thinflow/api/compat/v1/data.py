"""`tf.compat.v1.data`: iterators that live in a session."""

from __future__ import annotations

from typing import Any

from thinflow.api.compat.v1._adapting import namespace
from thinflow.core import nest
from thinflow.core.context import building, context
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.registry import raw
from thinflow.datasets import elements
from thinflow.datasets.iterators import Iterator as _Iterator
from thinflow.persistence.pruning import prune

__getattr__, __dir__ = namespace(__name__, "data", {})


class Iterator(_Iterator):
    """A position in a dataset, which each session has its own of."""

    initializer: Any = None
    """The node that starts a pass."""

    def get_next(self, name: str | None = None) -> Any:
        """The tensors that are the next element whenever a session computes them."""
        spec = self.element_spec
        tensors = raw.IteratorGetNext(self._iterator_resource, name=name, **elements.attrs_of(spec))
        return elements.from_tensors(spec, tensors)

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """The node that starts a pass over a dataset of the same elements."""
        return raw.MakeIterator(dataset._variant_tensor, self._iterator_resource, name=name)


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts, and starts again, when its `initializer` runs."""
    if context.graph is None:
        raise RuntimeError("make_initializable_iterator is not supported when executing eagerly.")
    attrs = elements.attrs_of(dataset.element_spec)
    handle = raw.IteratorV2(shared_name=shared_name or "", container="", **attrs)
    iterator = Iterator(handle, dataset.element_spec)
    iterator.initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that starts by itself, over a dataset that depends on no placeholder."""
    if context.graph is None:
        return iter(dataset)
    variant = dataset._variant_tensor
    try:
        with building(None):
            factory = prune(variant.graph, [], [variant], name="make_dataset")
    except InvalidArgumentError:
        factory = None
    if factory is None or factory.captures:
        raise ValueError(
            "The dataset depends on a placeholder or a variable. Use make_initializable_iterator."
        )
    attrs = elements.attrs_of(dataset.element_spec)
    return Iterator(raw.OneShotIterator(dataset_factory=factory, **attrs), dataset.element_spec)


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    """The shapes of an element."""
    return nest.map_structure(lambda spec: spec.shape, dataset_or_iterator.element_spec)


def get_output_types(dataset_or_iterator: Any) -> Any:
    """The dtypes of an element."""
    return nest.map_structure(lambda spec: spec.dtype, dataset_or_iterator.element_spec)
