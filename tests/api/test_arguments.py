"""No public argument is accepted and then ignored, unless docs/hints.md lists it."""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import thinflow
import thinflow.api

SOURCE = Path(thinflow.__file__).parent
HINTS = Path(__file__).parents[2] / "docs/hints.md"
# These are Keras's.
FOREIGN = {"initializers", "keras", "losses", "metrics", "optimizers"}
# The library itself calls these methods and gives `hints`, so no user's wish goes unheard.
NOT_THE_CALLERS = re.compile(r"\w+(Hook|Listener)\.|FixedLossScale\.update|\w+\(hints\)")


@functools.cache
def attributes_read():
    """Each name that the package reads from an object, directly or through a string."""
    text = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    return set(re.findall(r'[."](\w+)\b(?! =)', text))


@functools.cache
def definitions(path):
    """The functions of a file, by their first line."""
    tree = ast.parse(Path(path).read_text("utf-8"))
    nodes = [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)]
    return {min(each.lineno for each in (x, *x.decorator_list)): x for x in nodes}


def namespaces(package=thinflow.api):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        is_foreign = found.name == "keras" or (package is thinflow.api and found.name in FOREIGN)
        if found.name[0] != "_" and not is_foreign:
            yield from namespaces(importlib.import_module(f"{package.__name__}.{found.name}"))


def public_objects():
    """Each function and class of the public namespaces, and each public method of the classes."""
    for module in namespaces():
        for name in {*getattr(module, "__all__", ()), *dir(module)}:
            if name[0] != "_" and name not in FOREIGN and hasattr(module, name):
                yield (found := getattr(module, name))
                for kind in found.__mro__ if inspect.isclass(found) else ():
                    for key, member in vars(kind).items():
                        if key[0] != "_" or key in ("__init__", "__call__"):
                            yield getattr(member, "__func__", member)
                            # A linear operator's `__init__` is made around the written one.
                            for cell in getattr(member, "__closure__", None) or ():
                                if getattr(cell.cell_contents, "__name__", "") == key:
                                    yield cell.cell_contents


def unread_parameters(function):
    body = function.body[bool(ast.get_docstring(function)) :]
    # A method that is left to subclasses, or that refuses every call, has nothing to read.
    if not body or isinstance(body[-1], ast.Raise) or "NOT_SUPPORTED" in ast.dump(body[0])[:99]:
        return
    nodes = [node for statement in body for node in ast.walk(statement)]
    only_kept = {
        id(node.value)
        for node in nodes
        if isinstance(node, ast.Assign)
        and all(getattr(each, "attr", "self") not in attributes_read() for each in node.targets)
    }
    read = {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        if id(node) not in only_kept
    }
    for node in ast.walk(function.args) if "locals" not in read else ():
        if isinstance(node, ast.arg) and node.arg not in read | {"self", "cls"}:
            yield node.arg.lstrip("_")


def unread():
    """Pairs of a function's or class's name and one of its arguments."""
    found = set()
    for each in public_objects():
        if dataclasses.is_dataclass(each) and getattr(each, "__name__", "").endswith("Options"):
            names = {field.name for field in dataclasses.fields(each)} - attributes_read()
            found |= {(each.__name__, name) for name in names}
        code = getattr(inspect.unwrap(each), "__code__", None) if inspect.isfunction(each) else None
        if code and code.co_filename.startswith(str(SOURCE)):
            function = definitions(code.co_filename).get(code.co_firstlineno)
            owner = code.co_qualname.removesuffix(".__init__").rpartition("<locals>.")[2]
            found |= {(owner, name) for name in (unread_parameters(function) if function else ())}
    return found


def test_every_argument_is_read_or_is_a_listed_hint():
    rows = [line.split("|")[1] for line in HINTS.read_text("utf-8").splitlines() if "| " in line]
    listed = set(re.findall(r"`([^`]+)`", " ".join(rows)))
    ignored = [f"{owner}({name})" for owner, name in unread() if name and name not in listed]
    ignored = [each for each in ignored if not NOT_THE_CALLERS.match(each)]
    assert sorted(set(ignored) - listed) == []
