"""From a code object to its syntax tree, and from a rewritten tree back to a code object."""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import copy
import functools
import linecache
import os
import re
import time
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from thinflow.core.locks import syntax_lock
from thinflow.tracing.autograph.analysis import PREFIX
from thinflow.tracing.autograph.rewriting import RUNTIME, define, rewrite

_STARTED = time.time()
_ADDED_SCOPES = re.compile(rf"{PREFIX}\w+\.<locals>\.")


class NoSource(Exception):
    """The text of a function cannot be had. The message says why."""


def _compile(source: Any, filename: str, flags: int = 0) -> Any:
    # Python has given its warnings about this source already.
    with syntax_lock, warnings.catch_warnings(action="ignore"):
        return compile(source, filename, "exec", flags, dont_inherit=True)


@functools.lru_cache(maxsize=16)
def _functions_by_line(text: str) -> dict[int, list[Any]]:
    found = collections.defaultdict(list)
    flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for node in ast.walk(_compile(text, "<source>", flags)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            found[first.lineno].append(node)
    return dict(found)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


def _holds_instructions(node: Any, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    )


def _was_edited(code: CodeType, text: str) -> bool:
    with contextlib.suppress(OSError):
        if os.stat(code.co_filename).st_mtime > _STARTED:
            return code not in _codes_in(_compile(text, code.co_filename))
    return False


def syntax_of(code: CodeType, module_globals: dict[str, Any]) -> Any:
    """A fresh `def` or `lambda` node for a function's code, without its decorators."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    try:
        nodes = _functions_by_line(text).get(code.co_firstlineno, [])
    except SyntaxError:
        raise NoSource("its source file is no longer valid Python") from None
    if code.co_name == "<lambda>":
        # Of nested lambdas, the innermost that holds all the instructions is the one.
        nodes = [
            n for n in nodes if isinstance(n, ast.Lambda) and _holds_instructions(n.body, code)
        ]
    else:
        nodes = [node for node in nodes if getattr(node, "name", None) == code.co_name]
    if not nodes:
        raise NoSource("its source code is not available")
    if _was_edited(code, text):
        raise NoSource("its source file has changed since it was imported")
    node = copy.deepcopy(nodes[-1])
    node.decorator_list, node.type_params = [], []
    # The function object has the values of these.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    return node


def _class_name(code: CodeType) -> str:
    """The innermost class around a function, which decides what its private names become."""
    parts = code.co_qualname.split(".")
    pairs = zip(parts, parts[1:], strict=False)
    classes = [name for name, following in pairs if name.isidentifier() and following != "<locals>"]
    return classes[-1] if classes else ""


def rewritten_syntax(code: CodeType, module_globals: dict[str, Any]) -> Any:
    node = syntax_of(code, module_globals)
    node = rewrite(node, _class_name(code), "__class__" in code.co_freevars)
    return ast.fix_missing_locations(node)


def rewritten_code(code: CodeType, module_globals: dict[str, Any]) -> CodeType:
    """The converted code. It has `RUNTIME` and some of the original's as its free variables."""
    node = rewritten_syntax(code, module_globals)
    # A class of the same name gives the same private names. Leading underscores do not count for
    # that, and keep this class from hiding the real one.
    holder = _compile(f"class ____{_class_name(code)}: pass", "<class>", ast.PyCF_ONLY_AST).body[0]
    holder.body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    scope = define(f"{PREFIX}scope", [holder], RUNTIME, *code.co_freevars)
    module = ast.fix_missing_locations(ast.Module([scope], []))
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = _codes_in(_compile(module, code.co_filename, flags))
    made = next(each for each in compiled if each.co_name == code.co_name)
    return _renamed(made, made.co_qualname, code.co_qualname, code.co_name)


def _renamed(code: CodeType, old: str, new: str, owner: str) -> CodeType:
    """Gives functions and classes their qualified names back, and blocks their function's name."""
    qualified = _ADDED_SCOPES.sub("", code.co_qualname.replace(old, new, 1))
    name = owner if code.co_name.startswith(PREFIX) else code.co_name

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, old, new, name)
        return qualified if isinstance(value, str) and value == code.co_qualname else value

    constants = tuple(map(constant, code.co_consts))
    return code.replace(co_name=name, co_qualname=qualified, co_consts=constants)
