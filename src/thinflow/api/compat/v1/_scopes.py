"""Variable scopes, in which `get_variable` makes a variable or finds it again by its name."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.api.compat.v1 import initializers
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection, get_default_graph
from thinflow.api.compat.v1._variables import Variable
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.dtypes import as_dtype
from thinflow.core.scopes import name_scope
from thinflow.core.shapes import as_shape
from thinflow.core.variable import VariableAggregation, VariableSynchronization

# Not text, so that it is not taken for one of the user's collections.
_STORE_KEY = ("variable_store",)


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclasses.dataclass
class VariableScope:
    """A prefix for the names of variables, and defaults for `get_variable`."""

    reuse: Any = False
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    caching_device: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    use_resource: bool | None = None
    constraint: Any = None

    def reuse_variables(self) -> None:
        """From now on `get_variable` finds variables, and makes none."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_use_resource(self, use_resource: bool) -> None:
        self.use_resource = use_resource

    def get_collection(self, name: str) -> list[Any]:
        """The items of a collection that are in this scope."""
        return get_collection(name, f"{self.name}/")

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)


class _Store:
    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.scope = VariableScope()
        self.entered: collections.Counter[str] = collections.Counter()


def _store() -> _Store:
    held = get_default_graph().collections.setdefault(_STORE_KEY, [])  # type: ignore[arg-type]
    if not held:
        held.append(_Store())
    return held[0]


def _joined(scope: VariableScope, name: str) -> str:
    return f"{scope.name}/{name}" if scope.name else name


def get_variable_scope() -> VariableScope:
    """The innermost variable scope."""
    return _store().scope


def no_regularizer(_: Any) -> None:
    """A regularizer that keeps the scope's own from applying."""


@contextlib.contextmanager
def variable_scope(
    name_or_scope: Any,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Opens a scope below the present one, or an earlier one again."""
    _refuse_partitioner(partitioner)
    store = _store()
    outer, counts = store.scope, store.entered.copy()
    if name_or_scope is None:
        if default_name is None:
            raise TypeError("If default_name is None then name_or_scope is required.")
        numbered = (f"{default_name}_{n}" if n else default_name for n in range(len(counts) + 1))
        name_or_scope = next(name for name in numbered if not counts[_joined(outer, name)])
    again = isinstance(name_or_scope, VariableScope)
    base = name_or_scope if again else outer
    given = {
        "initializer": initializer,
        "regularizer": regularizer,
        "caching_device": caching_device,
        "custom_getter": _chained(custom_getter, base.custom_getter),
        "dtype": dtype,
        "use_resource": use_resource,
        "constraint": constraint,
        "reuse": reuse or None,
        "name": None if again else _joined(outer, name_or_scope),
    }
    scope = dataclasses.replace(base, **{k: v for k, v in given.items() if v is not None})
    label = scope.name.rpartition("/")[2] if again else name_or_scope
    with name_scope(label) if label and auxiliary_name_scope else contextlib.nullcontext():
        if not again:
            scope.original_name_scope = context.name_scope
        store.scope = scope
        store.entered[scope.name] += 1
        try:
            yield scope
        finally:
            store.scope = outer
            inside = [name for name in store.entered if name.startswith(f"{scope.name}/")]
            for name in inside:
                del store.entered[name]
            if again:
                store.entered = counts


def _chained(getter: Any, outer: Any) -> Any:
    if getter is None or outer is None:
        return getter
    return lambda inner, *args, **kwargs: getter(functools.partial(outer, inner), *args, **kwargs)


def _refuse_partitioner(partitioner: Any) -> None:
    if partitioner is not None:
        raise NotImplementedError("thinflow does not make partitioned variables: drop partitioner.")


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """The variable of this name in the present scope: a new one, or under `reuse` the old one."""
    _refuse_partitioner(partitioner)
    scope = get_variable_scope()
    getter = custom_getter or scope.custom_getter
    return (functools.partial(getter, _find_or_make) if getter else _find_or_make)(
        _joined(scope, name),
        shape=shape,
        dtype=dtype or getattr(initializer, "dtype", None) or scope.dtype,
        initializer=scope.initializer if initializer is None else initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable,
        collections=collections,
        caching_device=caching_device or scope.caching_device,
        validate_shape=validate_shape,
        use_resource=scope.use_resource if use_resource is None else use_resource,
        constraint=constraint or scope.constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def _find_or_make(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    **options: Any,
) -> Any:
    # Eagerly, as in TensorFlow, there is no store, and each call makes a variable.
    known = {} if context.graph is None else _store().variables
    shape, dtype = as_shape(shape), as_dtype(dtype).base_dtype
    if name in known:
        found = known[name]
        if not reuse:
            raise ValueError(
                f"Variable {name} already exists, disallowed. Did you mean to set reuse=True or "
                "reuse=tf.AUTO_REUSE in its scope?"
            )
        if not shape.is_compatible_with(found.shape) or dtype is not found.dtype:
            raise ValueError(
                f"Trying to share variable {name}, which is {found.dtype.name} with shape "
                f"{found.shape}, as {dtype.name} with shape {shape}."
            )
        return found
    if reuse is True and context.graph is not None:
        raise ValueError(f"Variable {name} does not exist, or was not created with get_variable.")
    with name_scope(""):
        with name_scope(f"{name}/Initializer/"):
            first = _first_value(name, shape, dtype, initializer)
        made = known[name] = Variable(first, name=name, **options)
    if regularizer is not None:
        with name_scope(f"{name}/Regularizer/"):
            if (loss := regularizer(made)) is not None:
                get_default_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return made


def _first_value(name: str, shape: Any, dtype: Any, initializer: Any) -> Any:
    if initializer is None:
        initializer = initializers.glorot_uniform if dtype.is_floating else initializers.zeros
    if not callable(initializer):
        if shape:
            raise ValueError("If initializer is a constant, do not specify shape.")
        return initializer
    initializer = initializer() if isinstance(initializer, type) else initializer
    if shape.is_fully_defined():
        return initializer(shape.as_list(), dtype=dtype)
    try:
        return initializer()
    except TypeError:
        raise ValueError(f"The shape of the new variable {name} must be fully defined.") from None


def get_local_variable(name: str, *args: Any, collections: Any = None, **kwargs: Any) -> Any:
    """`get_variable` for a variable that is neither trained nor saved."""
    keys = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    return get_variable(name, *args, **kwargs | {"trainable": False, "collections": keys})  # type: ignore[arg-type]


def make_template(
    name_: str, func_: Callable[..., Any], create_scope_now_: bool = False, **kwargs: Any
) -> Callable[..., Any]:
    """The function, such that its first call makes its variables and later calls share them."""
    scope, reuse = None, None
    if create_scope_now_:
        with variable_scope(None, name_, auxiliary_name_scope=False) as scope:
            pass

    def template(*args: Any, **more: Any) -> Any:
        nonlocal scope, reuse
        with variable_scope(scope, name_, reuse=reuse) as scope:
            result = func_(*args, **kwargs, **more)
        reuse = True
        return result

    return template
