"""Where in a kernel a value is needed, and where that puts the need for its arguments."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from thinflow.compiler.extents import Dim, Shape, exact_quotient, hint, same
from thinflow.compiler.forms import ZERO, Form, Index, Var, flatten, merge_loops, unsplit
from thinflow.compiler.ir import Value
from thinflow.compiler.primitives import ALONG_ONE_AXIS, PIECEWISE, POINTWISE, RENAMES
from thinflow.compiler.simplify import uniform

# Below this many elements, gathering them is cheaper than a kernel that transposes tiles.
_TRANSPOSE_FROM = 512
_SCALAR = Index((), ())


class Reach(enum.IntEnum):
    """How a kernel's iterations map to a value's elements. Later ones allow less."""

    SAME = 0
    PERMUTED = 1
    SOME = 2
    REPEATED = 3
    MEMORY = 4


_REACH_THROUGH = {
    "transpose": Reach.PERMUTED,
    "slice": Reach.SOME,
    "dynamic_slice": Reach.SOME,
    "broadcast": Reach.REPEATED,
    "unfold": Reach.REPEATED,
    "take": Reach.MEMORY,
}


@dataclass(eq=False, slots=True)
class Site:
    """One kernel's need for the element of `value` at `index`."""

    group: Group
    value: Value
    index: Index
    reach: Reach = Reach.SAME
    reduced: bool = False
    """Whether it feeds the group's anchor."""
    moved_only: bool = True
    """Whether nothing but views lies between it and the store."""
    loaded: bool = False
    """Whether it has to be a load, even of a constant."""
    adjacent: Var | None = None
    """A variable along which the elements have to lie side by side."""
    gives: Var | None = None
    """The index that this element is, once it is clamped."""
    operands: list[Site] | None = None
    """What it is computed from here. With none, it is loaded."""
    twin: Site | None = None
    """Another site of the same element, which stands for this one."""
    hosts: bool = False
    """Whether it is also stored here, for later kernels."""
    inner: Inner | None = None

    def passed_to(self, value: Value, moved_only: bool) -> Site:
        """The need for the same element of an argument."""
        index, reach, reduced = self.index, self.reach, self.reduced
        return Site(
            self.group, value, index, reach, reduced, moved_only, self.loaded, self.adjacent
        )


@dataclass(slots=True)
class Inner:
    """The loops that an anchor adds to its kernel."""

    variables: list[Var]
    at: Sequence[Form] = ()
    """The anchor's own coordinates."""
    panel: Form = ZERO
    remaining: Form | None = None


@dataclass(eq=False)
class Group:
    """One kernel to be: a root, or one part of a root that is written in parts."""

    root: Value
    part: int = 0
    buffer: Value | None = None
    """Where the result goes, at `position`, if not to the root."""
    position: Form = ZERO
    variables: list[Var] = field(default_factory=list)
    tops: list[Site] = field(default_factory=list)
    """The sites that the store needs. The last is its content."""
    sites: list[Site] = field(default_factory=list)
    """All that have been placed in it."""
    anchor: Site | None = None
    takes_anchor: bool = True
    weight: float = 0
    length: Dim = 1
    """A size that may be 0 in some calls, which then skip the kernel."""
    indices: dict[Hashable, Var] = field(default_factory=dict)
    """The variables that are computed from data."""

    def data_index(self, source: Site, extent: Dim, into: list[Site]) -> Form:
        """The element at `source`, clamped into `range(extent)`. Its site is added to `into`."""
        number = uniform(source.value)
        if same(extent, 1):
            return ZERO
        if number is not None and (type(extent) is int or number <= 0):
            return Form(max(min(int(number), hint(extent) - 1), 0))
        key = unrenamed(source.value), source.index.flat.key, extent
        source.gives = self.indices.setdefault(key, Var("data", extent))
        into.append(source)
        return Form(0, {source.gives: 1})

    def walks_columns(self, forms: Sequence[Form]) -> bool:
        """Whether these forms let a product's tile be stored as rows of adjacent columns."""
        anchor = self.anchor
        if anchor is None or anchor.inner is None or anchor.value.op != "tiled_dot":
            return True
        return _columns_are_one_loop(anchor.inner.at[-1], forms)


def unrenamed(value: Value) -> Value:
    """The value that has the same elements in the same order, below any reshapes."""
    while value.op in RENAMES:
        value = value.args[0]
    return value


def space(shape: Sequence[Dim], name: str, into: list[Var]) -> Index:
    """New loops over a shape. Those of a reduction ("r") are never split, to keep its order."""
    coordinates = []
    for number, size in enumerate(shape):
        if not same(size, 1):
            into.append(Var(f"{name}{number}", size, splittable=name != "r"))
        coordinates.append(ZERO if same(size, 1) else Form(0, {into[-1]: 1}))
    return Index(shape, coordinates)


def by_stride(form: Form) -> list[Var]:
    """A coordinate's variables, from the outermost."""
    terms = form.current().terms
    return sorted(terms, key=lambda var: -hint(terms[var]))


def _columns_are_one_loop(columns: Form, forms: Sequence[Form]) -> bool:
    return len(merge_loops(by_stride(columns), [form.current() for form in forms])) == 1


def moves_last_axis(value: Value) -> bool:
    if value.op != "transpose" or hint(value.size) < _TRANSPOSE_FROM:
        return False
    real = [axis for axis in value.perm if not same(value.args[0].shape[axis], 1)]
    return real[-1] != max(real)


# From a site to those of its value's arguments


def operands_of(site: Site) -> list[Site] | None:
    """What it takes to compute the value at this site, or `None` if the kernel's loops cannot."""
    value = site.value
    if value.op in RENAMES or value.op == "copy":
        return [site.passed_to(value.args[0], site.moved_only)]
    if value.op in POINTWISE:
        return [site.passed_to(arg, False) for arg in value.args]
    if value.op == "iota":
        return []
    if value.op == "philox":
        return _of_philox(site)
    at = site.index.within(value.shape)
    if at is None:
        return None
    if value.op == "tiled_dot":
        return _of_product(site, at)
    return _of_reduction(site, at) if value.op == "reduce" else _of_view(site, at)


def _of_view(site: Site, at: Sequence[Form]) -> list[Site] | None:
    view, source = site.value, site.value.args[0]
    found: list[Site] = []
    below = site.passed_to(source, site.moved_only)
    below.index = Index(source.shape, _through_view(site, at, found))
    below.reach = (
        Reach.MEMORY if moves_last_axis(view) else max(_REACH_THROUGH[view.op], site.reach)
    )
    below.loaded = site.loaded or view.op == "take"
    found.append(below)
    if site.adjacent is not None and not same(below.index.flat.coefficient(site.adjacent), 1):
        return None
    return found if site.group.walks_columns([each.index.flat for each in found]) else None


def _through_view(site: Site, at: Sequence[Form], indices: list[Site]) -> Sequence[Form]:
    """The coordinates in a view's operand. The sites of those that are data go to `indices`."""
    group, view, source = site.group, site.value, site.value.args[0]
    if view.op == "transpose":
        return [at[view.perm.index(axis)] for axis in range(view.ndim)]
    if view.op == "broadcast":
        return [ZERO if same(n, 1) else form for n, form in zip(source.shape, at, strict=True)]
    if view.op == "slice":
        axes = zip(view.starts, view.strides, at, strict=True)
        return [Form(start).plus(form, step) for start, step, form in axes]
    if view.op == "dynamic_slice":
        return _shifted(group, at, view.args[1:], source.shape, view.shape, indices)
    if view.op == "unfold":
        parts = zip(at[1:], view.strides, at[source.ndim - 1 :], view.dilations, strict=False)
        return [at[0], *(ZERO.plus(p, s).plus(t, d) for p, s, t, d in parts), at[-1]]
    axis, chosen = view.axis, view.args[1]
    stop = axis + chosen.ndim
    place = Site(group, chosen, Index(chosen.shape, at[axis:stop]), Reach.REPEATED, site.reduced)
    place.moved_only = False
    return [*at[:axis], group.data_index(place, source.shape[axis], indices), *at[stop:]]


def _shifted(
    group: Group,
    at: Sequence[Form],
    starts: Sequence[Value],
    whole: Shape,
    part: Shape,
    indices: list[Site],
) -> list[Form]:
    places = [Site(group, start, _SCALAR, Reach.REPEATED, moved_only=False) for start in starts]
    return [
        form.plus(group.data_index(place, size - length + 1, indices))
        for form, place, size, length in zip(at, places, whole, part, strict=True)
    ]


def _of_philox(site: Site) -> list[Site] | None:
    """Four neighbouring elements share their work, so a vector must start at the first."""
    group, form = site.group, site.index.flat.current()
    steps = {var: c for var, c in form.terms.items() if exact_quotient(c, 4) is None}
    innermost = unsplit(group.variables)[-1:]
    in_order = innermost and list(steps) == innermost and same(steps[innermost[0]], 1)
    if not in_order or exact_quotient(form.offset, 4) is None:
        return None
    if group.anchor is not None or group.root.op == "scatter":
        return None
    return [
        Site(group, words, Index(words.shape, [Form(number)]), Reach.MEMORY, loaded=True)
        for words in site.value.args
        for number in range(words.size)
    ]


def _of_reduction(site: Site, at: Sequence[Form]) -> list[Site]:
    (operand,), axes = site.value.args, site.value.axes
    site.inner = Inner([])
    inner = list(space([operand.shape[n] for n in axes], "r", site.inner.variables).coordinates)
    outer = list(at)
    coordinates = [(inner if axis in axes else outer).pop(0) for axis in range(operand.ndim)]
    index = Index(operand.shape, coordinates)
    return [Site(site.group, operand, index, reduced=True, moved_only=False)]


def _of_product(site: Site, at: Sequence[Form]) -> list[Site] | None:
    group, (a, b), batch, summed = site.group, site.value.args, site.value.batch, site.value.summed
    if sum(len(by_stride(form)) for form in at) != len(unsplit(group.variables)):
        return None
    forms = [group.position, *(each.index.flat for each in group.sites)]
    stored_apart = not same(group.position.current().coefficient(by_stride(at[-1])[-1]), 1)
    if stored_apart or not _columns_are_one_loop(at[-1], forms):
        return None
    panel, column = space((b.shape[batch], b.shape[-1]), "r", []).coordinates
    site.inner = Inner([], at, panel)
    depth = space(a.shape[a.ndim - summed :], "k", site.inner.variables).coordinates
    left = Site(group, a, Index(a.shape, [*at[:-1], *depth]), Reach.MEMORY, loaded=True)
    right = Site(group, b, Index(b.shape, [*at[:batch], panel, *depth, column]), Reach.MEMORY)
    right.loaded, (right.adjacent,) = True, column.terms
    return [left, right]


# The kernels that write a root


def groups_of(root: Value, carried: Sequence[int]) -> Iterator[Group]:
    """One for most roots, but one for each piece of a piecewise root, and none for an empty one.

    `carried` has the numbers of a loop's variables that matter.
    """
    for group, shape in _pieces(root, carried):
        if all(size != 0 for size in shape):
            yield group


def _pieces(root: Value, carried: Sequence[int]) -> Iterator[tuple[Group, Shape]]:
    if root.op in ALONG_ONE_AXIS:
        yield _along_one_axis(root), root.shape
    elif root.op not in PIECEWISE:
        yield _block(Group(root), root), root.shape
    elif root.op == "loop":
        for number in carried:
            if (first := root.args[number]).op != "undefined":
                yield (
                    _block(Group(root, number, root.scopes[0].parameters[number]), first),
                    first.shape,
                )
    elif root.op == "concat":
        for number, (part, corner) in enumerate(_joined(root, [0] * root.ndim)):
            yield _block(Group(root, number), part, corner), part.shape
    else:
        whole = root.args[0]
        if whole.op != "undefined":
            yield _block(Group(root), whole, root.before if root.op == "pad" else None), whole.shape
        if root.op == "pad":
            yield from _borders(root)
        elif root.op == "scatter":
            yield _scattered(root), root.args[2].shape
        else:
            yield _updated(root), root.args[1].shape


def _joined(concat: Value, corner: list[Dim]) -> Iterator[tuple[Value, list[Dim]]]:
    """Each part with its corner. One that is joined along a later axis gives its own parts."""
    for part in concat.args:
        if part.op == "concat" and part.axis > concat.axis and part.scope is concat.scope:
            yield from _joined(part, corner)
        else:
            yield part, corner
        corner = [*corner]
        corner[concat.axis] += part.shape[concat.axis]


def _moved(group: Group, index: Index, corner: Sequence[Dim]) -> Form:
    moved = [Form(a).plus(form) for a, form in zip(corner, index.coordinates, strict=True)]
    return flatten(group.root.shape, moved)


def _block(group: Group, content: Value, corner: Sequence[Dim] | None = None) -> Group:
    index = space(content.shape, "i", group.variables)
    group.position = index.flat if corner is None else _moved(group, index, corner)
    group.tops = [Site(group, content, index)]
    return group


def _borders(root: Value) -> Iterator[tuple[Group, Shape]]:
    """A border's width is not compared with 0, since that would tie the code to some sizes."""
    (inner, fill), before = root.args, root.before
    for axis, size in enumerate(root.shape):
        end = before[axis] + inner.shape[axis]
        for start, length in ((0, before[axis]), (end, size - end)):
            if not same(length, 0):
                group, others = Group(root, 1, length=length), inner.shape[:axis]
                index = space((*others, length, *root.shape[axis + 1 :]), "i", group.variables)
                corner = [*before[:axis], start, *[0] * (root.ndim - axis - 1)]
                group.position = _moved(group, index, corner)
                group.tops = [Site(group, fill, _SCALAR, Reach.MEMORY)]
                yield group, (*others, *root.shape[axis + 1 :])


def _updated(root: Value) -> Group:
    group, (_, update, *starts) = Group(root, 1), root.args
    index = space(update.shape, "i", group.variables)
    at = _shifted(group, index.coordinates, starts, root.shape, update.shape, group.tops)
    group.position = flatten(root.shape, at)
    group.tops.append(Site(group, update, index))
    return group


def _scattered(root: Value) -> Group:
    group, (_, rows, updates) = Group(root, 1, takes_anchor=False), root.args
    index = space(updates.shape, "i", group.variables)
    first, *rest = index.coordinates
    row = Site(group, rows, Index(rows.shape, [first]), Reach.REPEATED)
    group.position = flatten(root.shape, [group.data_index(row, root.shape[0], []), *rest])
    group.tops = [row, Site(group, updates, index, moved_only=False)]
    return group


def _along_one_axis(root: Value) -> Group:
    group, axis, (x,), inner = Group(root), root.axis, root.args, Inner([])
    length = x.shape[axis]
    chunk, count = (
        (length, 1) if root.op == "scan" else (root.chunk, (length - 1) // root.chunk + 1)
    )
    outer = space((*x.shape[:axis], count, *x.shape[axis + 1 :]), "i", group.variables)
    at, number = list(outer.coordinates), outer.coordinates[axis]
    at[axis] = space([chunk], "r", inner.variables).coordinates[0].plus(number, chunk)
    for var in number.terms:
        var.splittable = False
        inner.remaining = None if same(count * chunk, length) else Form(length, {var: -chunk})
    index = Index(x.shape, at)
    group.position = outer.flat if root.op == "reduce_chunks" else index.flat
    group.anchor = Site(group, root, index, inner=inner)
    group.tops = [Site(group, x, index, reduced=True, moved_only=False)]
    return group
