"""Nested structures: sequences, mappings (in the order of their sorted keys) and attrs classes.

With `expand_composites`, a composite value or its spec is a structure of one item, its components.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from typing import Any

import numpy as np

from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.core.type_spec import TensorSpec, TypeSpec


class Kind(enum.IntEnum):
    """How a value is taken apart. The last two are leaves unless composites are expanded."""

    LEAF = 0
    SEQUENCE = 1
    MAPPING = 2
    ATTRS = 3
    CUSTOM = 4
    COMPOSITE = 5
    SPEC = 6


_LEAF, _SEQUENCE, _MAPPING, _ATTRS, _CUSTOM, _COMPOSITE, _SPEC = Kind
_LEAVES = (EagerTensor, SymbolicTensor, TensorSpec, np.ndarray, int, float, bool, str, type(None))
_COMMON = {list: _SEQUENCE, tuple: _SEQUENCE, dict: _MAPPING} | dict.fromkeys(_LEAVES, _LEAF)


def kind_of(value: object, expand_composites: bool = False) -> Kind:
    kind = _COMMON.get(type(value))
    if kind is not None:
        return kind
    if isinstance(value, CompositeTensor):
        return _COMPOSITE if expand_composites else _LEAF
    if isinstance(value, TypeSpec):
        return _SPEC if expand_composites and not isinstance(value, TensorSpec) else _LEAF
    if isinstance(value, Mapping):
        return _MAPPING
    if isinstance(value, Sequence | MappingView):
        return _LEAF if isinstance(value, str | bytes | bytearray) else _SEQUENCE
    if hasattr(type(value), "__attrs_attrs__"):
        return _ATTRS
    return _CUSTOM if hasattr(type(value), "__tf_flatten__") else _LEAF


def is_nested(seq: object) -> bool:
    """Whether a value is a structure rather than a leaf."""
    return kind_of(seq) is not _LEAF


def is_nested_or_composite(seq: object) -> bool:
    return kind_of(seq, True) is not _LEAF


def is_namedtuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def plain_type(value: object) -> type:
    """The type of a value, or of the container that a tracking wrapper stands for."""
    storage = getattr(value, "_storage", None) if hasattr(type(value), "_wraps") else None
    return type(value if storage is None else storage)


def sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError("nest only supports dicts with sortable keys.") from None


def children(value: Any, kind: Kind) -> Iterable[Any]:
    """The items of one level of a structure."""
    if kind is _SEQUENCE:
        return value
    if kind is _MAPPING:
        return [value[key] for key in sorted_keys(value)]
    if kind is _ATTRS:
        return [getattr(value, field.name) for field in type(value).__attrs_attrs__]
    if kind is _CUSTOM:
        return value.__tf_flatten__()[1]
    if kind is _COMPOSITE:
        return [value._type_spec._to_components(value)]
    return [value._component_specs]


def labels(value: Any, kind: Kind) -> Iterable[Any]:
    """The key, field name or index of each of `children`."""
    if kind is _MAPPING:
        return sorted_keys(value)
    if kind is _ATTRS:
        return [field.name for field in type(value).__attrs_attrs__]
    if kind >= _COMPOSITE:
        return [(value if kind is _SPEC else value._type_spec).value_type.__name__]
    return value._fields if is_namedtuple(value) else range(len(list(children(value, kind))))


def rebuild(like: Any, kind: Kind, items: list[Any]) -> Any:
    """One level of a structure, with new items in the place of `children`."""
    cls = type(like)
    if cls is list or cls is tuple:
        return cls(items)
    if isinstance(like, tuple):
        cls = plain_type(like)
    if kind is _MAPPING:
        by_key = dict(zip(sorted_keys(like), items, strict=True))
        ordered = {key: by_key[key] for key in like}
        if isinstance(like, collections.defaultdict):
            return cls(like.default_factory, ordered)
        return ordered if cls is dict else cls(ordered)
    if kind is _SEQUENCE:
        if isinstance(like, range | MappingView):
            return items
        return cls(*items) if is_namedtuple(like) else cls(items)
    if kind is _ATTRS:
        fields = cls.__attrs_attrs__
        return cls(**{field.alias: item for field, item in zip(fields, items, strict=True)})
    if kind is _CUSTOM:
        return like.__tf_unflatten__(like.__tf_flatten__()[0], tuple(items))
    return (like if kind is _SPEC else like._type_spec)._from_components(items[0])


def sequence_like(instance: object, args: Iterable[Any]) -> Any:
    """A structure of the type of `instance` that holds `args`."""
    return rebuild(instance, kind_of(instance, True), list(args))


def flatten(structure: object, expand_composites: bool = False) -> list[Any]:
    """The leaves of a structure, in order."""
    flat: list[Any] = []
    _flatten_into(flat, (structure,), expand_composites)
    return flat


def _flatten_into(flat: list[Any], items: Iterable[Any], expand: bool) -> None:
    for item in items:
        kind = _COMMON.get(type(item))
        if kind is None:
            kind = kind_of(item, expand)
        if kind is _LEAF:
            flat.append(item)
        else:
            _flatten_into(flat, children(item, kind), expand)


def _pack(structure: object, leaves: Iterator[Any], expand: bool) -> Any:
    kind = kind_of(structure, expand)
    if kind is _LEAF:
        return next(leaves)
    items = [_pack(item, leaves, expand) for item in children(structure, kind)]
    return rebuild(structure, kind, items)


def pack_sequence_as(
    structure: object, flat_sequence: Sequence[object], expand_composites: bool = False
) -> Any:
    """The structure with its leaves replaced by the items of `flat_sequence`."""
    if kind_of(flat_sequence) is _LEAF:
        raise TypeError(
            f"Attempted to pack value {flat_sequence!r} into a structure, but it is a "
            f"{type(flat_sequence).__name__} and not a sequence."
        )
    wanted = len(flatten(structure, expand_composites))
    if wanted != len(flat_sequence):
        raise ValueError(
            f"Could not pack sequence. Structure had {wanted} atoms, but flat_sequence had "
            f"{len(flat_sequence)} items. Structure: {structure}, flat_sequence: {flat_sequence}."
        )
    return _pack(structure, iter(flat_sequence), expand_composites)


def _same_type(a: Any, b: Any, kind: Kind) -> bool:
    if is_namedtuple(a) and is_namedtuple(b):
        return type(a).__name__ == type(b).__name__ and a._fields == b._fields
    both_lists = isinstance(a, list) and isinstance(b, list)
    return (
        plain_type(a) is plain_type(b)
        or both_lists
        or (kind is _MAPPING and isinstance(b, Mapping))
    )


def _compare_level(a: Any, b: Any, check_types: bool, expand: bool) -> list[tuple[Any, Any]]:
    """The matching items of two structures whose outer levels are alike."""
    kind, other = kind_of(a, expand), kind_of(b, expand)
    if _LEAF in (kind, other):
        nested, leaf = (b, a) if kind is _LEAF else (a, b)
        raise ValueError(f"The substructure {nested!r} is a sequence, while {leaf!r} is not.")
    if kind >= _COMPOSITE or other >= _COMPOSITE:
        specs = [getattr(value, "_type_spec", value) for value in (a, b)]
        if min(kind, other) < _COMPOSITE:
            raise TypeError(f"Only one of {a!r} and {b!r} is a composite tensor.")
        first, second = (spec._without_tensor_names() for spec in specs)
        if first.most_specific_common_supertype([second]) is None:
            raise ValueError(f"Incompatible CompositeTensor TypeSpecs: {first} vs. {second}")
    elif check_types and not _same_type(a, b, kind):
        raise TypeError(
            f"The two structures don't have the same sequence type: one has {type(a).__name__}, "
            f"while the other has {type(b).__name__}."
        )
    elif check_types and kind is _MAPPING and set(a) != set(b):
        raise ValueError(
            f"The two dictionaries don't have the same set of keys: {list(a)} and {list(b)}."
        )
    mine, theirs = list(children(a, kind)), list(children(b, other))
    if len(mine) != len(theirs):
        raise ValueError(
            f"The two structures don't have the same number of elements: {len(mine)} and "
            f"{len(theirs)}."
        )
    return list(zip(mine, theirs, strict=True))


def _compare(a: object, b: object, check_types: bool, expand: bool) -> None:
    if kind_of(a, expand) or kind_of(b, expand):
        for mine, theirs in _compare_level(a, b, check_types, expand):
            _compare(mine, theirs, check_types, expand)


class _Dot:
    def __repr__(self) -> str:
        return "."


def outline(structure: object) -> str:
    """A structure with a dot for each leaf, for messages."""
    return str(_pack(structure, iter(_Dot, None), False))


def assert_same_structure(
    nest1: object, nest2: object, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises `ValueError`, or `TypeError` for differing containers, unless both nest alike."""
    try:
        _compare(nest1, nest2, check_types, expand_composites)
    except (ValueError, TypeError) as error:
        raise type(error)(
            f"The two structures don't have the same nested structure. {error}\n"
            f"Entire first structure:\n{outline(nest1)}\nEntire second structure:\n{outline(nest2)}"
        ) from None


def _options(keywords: dict[str, Any]) -> tuple[bool, bool]:
    unknown = keywords.keys() - {"check_types", "expand_composites"}
    if unknown:
        raise ValueError(
            "Only valid keyword arguments are `check_types` and `expand_composites`, not: "
            + ", ".join(sorted(unknown))
        )
    return keywords.get("check_types", True), keywords.get("expand_composites", False)


def map_structure(func: Callable[..., Any], *structure: object, **kwargs: object) -> Any:
    """Applies `func` to the matching leaves of structures that nest alike."""
    if not callable(func):
        raise TypeError(f"func must be callable, got: {func}")
    if not structure:
        raise ValueError("Must provide at least one structure")
    check_types, expand = _options(kwargs)
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand)
    columns = [flatten(each, expand) for each in structure]
    results = [func(*leaves) for leaves in zip(*columns, strict=True)]
    return _pack(structure[0], iter(results), expand)


def flatten_with_tuple_paths(
    structure: object, expand_composites: bool = False
) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the keys and indices that lead to it."""
    kind = kind_of(structure, expand_composites)
    if kind is _LEAF:
        return [((), structure)]
    return [
        ((label, *path), leaf)
        for label, item in zip(labels(structure, kind), children(structure, kind), strict=True)
        for path, leaf in flatten_with_tuple_paths(item, expand_composites)
    ]


def yield_flat_paths(nest: object, expand_composites: bool = False) -> Iterator[tuple[Any, ...]]:
    """The path of each leaf."""
    return (path for path, _ in flatten_with_tuple_paths(nest, expand_composites))


def flatten_up_to(
    shallow_tree: object,
    input_tree: object,
    check_types: bool = True,
    expand_composites: bool = False,
) -> list[Any]:
    """The parts of `input_tree` that lie where `shallow_tree` has its leaves."""
    if not kind_of(shallow_tree, expand_composites):
        return [input_tree]
    if not kind_of(input_tree, expand_composites):
        raise TypeError(
            "If shallow structure is a sequence, input must also be a sequence. "
            f"Input has type: {type(input_tree)}."
        )
    return [
        part
        for pair in _compare_level(shallow_tree, input_tree, check_types, expand_composites)
        for part in flatten_up_to(*pair, check_types, expand_composites)
    ]


def assert_shallow_structure(
    shallow_tree: object,
    input_tree: object,
    check_types: bool = True,
    expand_composites: bool = False,
) -> None:
    """Raises unless `input_tree` is `shallow_tree` with structures in the place of some leaves."""
    flatten_up_to(shallow_tree, input_tree, check_types, expand_composites)


def map_structure_up_to(
    shallow_tree: object, func: Callable[..., Any], *inputs: object, **kwargs: object
) -> Any:
    """`map_structure` that goes no deeper than `shallow_tree` does."""
    if not inputs:
        raise ValueError("Cannot map over no sequences")
    check_types, expand = _options(kwargs)
    columns = [flatten_up_to(shallow_tree, each, check_types, expand) for each in inputs]
    results = [func(*parts) for parts in zip(*columns, strict=True)]
    return _pack(shallow_tree, iter(results), expand)


def list_to_tuple(structure: object) -> Any:
    """The structure with tuples in the place of its lists."""
    kind = kind_of(structure)
    if kind is _LEAF:
        return structure
    items = [list_to_tuple(item) for item in children(structure, kind)]
    return tuple(items) if isinstance(structure, list) else rebuild(structure, kind, items)
