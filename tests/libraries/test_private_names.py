"""Every row of the tables of private names resolves, and is called as in TensorFlow."""

import functools
import importlib
import inspect

import pytest

from answers import answer
from thinflow.dropin import private

NAMES = {
    path: list(private.places_in(path)) for path in private.MODULES if not path.startswith("core.")
}
# These lack some of TensorFlow's parameters, which only TensorFlow itself passes by name.
NARROWER = {
    "convert_to_tensor",
    "enable_eager_execution",
    "new_executor",
    "create_c_op",
    "executor_scope",
}


def parameters(member):
    """The names of the parameters, with a star before those that collect others."""
    if not callable(member) or inspect.ismodule(member):
        return None
    try:
        found = inspect.signature(member).parameters.values()
    except ValueError:
        return None
    return ["*" * (p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)) or p.name for p in found]


def in_tensorflow(tf):
    def module(path):
        if path.startswith("__internal__"):
            return functools.reduce(getattr, path.split("."), tf)
        try:
            return importlib.import_module(f"tensorflow.{path}")
        except ImportError:
            return None

    return {
        f"{path}.{name}": parameters(getattr(module(path), name))
        if hasattr(module(path), name)
        else "missing"
        for path, names in NAMES.items()
        for name in names
    }


def test_every_row_resolves_and_has_the_parameters_of_tensorflow():
    theirs = answer(in_tensorflow)
    differences = {}
    for path, names in NAMES.items():
        for name in names:
            key = f"{path}.{name}"
            member = getattr(private.module(path), name)
            ours, wanted = parameters(member), theirs[key]
            # Of the classes, libraries construct those of the shims. The others are for isinstance.
            is_tested_for = isinstance(member, type) and ".shims." not in member.__module__
            if wanted == "missing":
                differences[key] = wanted
            elif is_tested_for or None in (ours, wanted) or "*" in (*ours[:1], *wanted[:1]):
                continue
            elif ours != wanted and not (name in NARROWER and len(ours) <= len(wanted)):
                differences[key] = ours, wanted
    assert not differences, "\n".join(map(str, differences.items()))


def test_a_name_for_what_is_missing_can_be_tested_for_but_not_used():
    sharded = private.module("__internal__.distribute").ShardedVariable
    assert not isinstance(1.0, sharded)
    with pytest.raises(NotImplementedError, match="ShardedVariable .* parameter servers"):
        sharded([])
