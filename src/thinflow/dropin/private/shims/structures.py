"""The functions of `nest` that only libraries use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from thinflow.core import nest, type_spec

Structure = Any
Path = tuple[Any, ...]


def is_namedtuple(instance: object, strict: bool = False) -> bool:
    return nest.is_namedtuple(instance) and (not strict or type(instance).__base__ is tuple)


def is_attrs(obj: object) -> bool:
    return nest.kind_of(obj) is nest.Kind.ATTRS


def is_mapping(obj: object) -> bool:
    return nest.kind_of(obj) is nest.Kind.MAPPING


def _yield_value(iterable: Structure) -> Iterator[Any]:
    return iter(nest.children(iterable, nest.kind_of(iterable, True) or nest.Kind.SEQUENCE))


def _yield_sorted_items(iterable: Structure) -> Iterable[tuple[Any, Any]]:
    kind = nest.kind_of(iterable, True) or nest.Kind.SEQUENCE
    return zip(nest.labels(iterable, kind), nest.children(iterable, kind), strict=True)


def flatten_with_joined_string_paths(
    structure: Structure, separator: str = "/", expand_composites: bool = False
) -> list[tuple[str, Any]]:
    """Each leaf, after its path as one string."""
    pairs = nest.flatten_with_tuple_paths(structure, expand_composites)
    return [(separator.join(map(str, path)), leaf) for path, leaf in pairs]


def flatten_with_tuple_paths_up_to(
    shallow_tree: Structure,
    input_tree: Structure,
    check_types: bool = True,
    expand_composites: bool = False,
) -> list[tuple[Path, Any]]:
    """`flatten_up_to`, with each part after its path."""
    parts = nest.flatten_up_to(shallow_tree, input_tree, check_types, expand_composites)
    return list(zip(nest.yield_flat_paths(shallow_tree, expand_composites), parts, strict=True))


def map_structure_with_tuple_paths_up_to(
    shallow_tree: Structure, func: Callable[..., Any], *inputs: Structure, **kwargs: Any
) -> Structure:
    """`map_structure_up_to`, whose function gets each path first, and any other keywords."""
    options = {
        key: kwargs.pop(key) for key in ("check_types", "expand_composites") if key in kwargs
    }
    paths = nest.yield_flat_paths(shallow_tree, options.get("expand_composites", False))
    return nest.map_structure_up_to(
        shallow_tree, lambda *parts: func(next(paths), *parts, **kwargs), *inputs, **options
    )


def map_structure_with_tuple_paths(
    func: Callable[..., Any], *structure: Structure, **kwargs: Any
) -> Structure:
    """`map_structure`, whose function gets each path first."""
    return map_structure_with_tuple_paths_up_to(structure[0], func, *structure, **kwargs)


def map_structure_with_paths(
    func: Callable[..., Any], *structure: Structure, **kwargs: Any
) -> Structure:
    """The same, with each path as one string."""

    def joined(path: Path, *leaves: object, **keywords: object) -> object:
        return func("/".join(map(str, path)), *leaves, **keywords)

    return map_structure_with_tuple_paths(joined, *structure, **kwargs)


def get_traverse_shallow_structure(
    traverse_fn: Callable[[Structure], Any], structure: Structure, expand_composites: bool = False
) -> Structure:
    """The upper part of a structure, with booleans as its leaves.

    For each part, `traverse_fn` says whether to go into it, or into which of its items.
    """
    wanted, kind = traverse_fn(structure), nest.kind_of(structure, expand_composites)
    if isinstance(wanted, bool):
        if not (kind and wanted):
            return wanted
        choices = [True] * len(list(nest.children(structure, kind)))
    elif kind and nest.is_nested(wanted):
        nest.assert_shallow_structure(wanted, structure, expand_composites=expand_composites)
        choices = list(_yield_value(wanted))
    else:
        choices = [wanted]
    if not all(isinstance(choice, bool) for choice in choices):
        raise TypeError(f"traverse_fn has to give a bool or one level of them, not {wanted!r}.")
    items = [
        choice and get_traverse_shallow_structure(traverse_fn, item, expand_composites)
        for choice, item in zip(choices, nest.children(structure, kind), strict=True)
    ]
    return nest.rebuild(structure, kind, items)


def register_type_spec_from_value_converter(
    type_object: type, converter_fn: Callable[[Any], Any], allow_subclass: bool = False
) -> None:
    """Gives a spec to the values of a class, and with `allow_subclass` to those of its heirs."""

    class Exactly(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type(instance) is type_object

    matching = type_object if allow_subclass else Exactly(type_object.__name__, (), {})
    type_spec.register_value_converter(matching, converter_fn)
