"""Reads `declarations.txt`, whose head explains the notation, and writes headers from it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from thinflow.core.locks import cached_property

FOLDER = Path(__file__).parent
_STRINGS_HEADER = "tensorflow/core/platform/ctstring.h"
_FUNCTION = re.compile(r"(lent )?(.+?) (\w+)\((.*?)\)(?: -> (.+?)(?: as (\w+))?)?")
_PARAMETER = re.compile(r"(.+?) ?(\w+)([>?!-]?)((?:@\w+)*)")


@dataclass(frozen=True)
class Parameter:
    text: str
    """As a header has it."""
    name: str = ""
    type: str = ""
    """Without `const`. Empty for a function pointer."""
    mark: str = ""
    lengths: tuple[str, ...] = ()


@dataclass
class Function:
    name: str
    symbol: str
    result_text: str
    parameters_text: str
    is_lent: bool
    module: str
    binding: str | None
    """`None` for a function that is written in C."""

    @property
    def result(self) -> str:
        return _plain(self.result_text)

    @cached_property
    def parameters(self) -> list[Parameter]:
        text = self.parameters_text.replace("$", "TF_Status* status")
        # A comma that a closing bracket follows belongs to a function pointer.
        return [_parameter(each) for each in re.split(r", (?![^(]*\))", text) if each != "void"]

    def prototype(self, name: str) -> str:
        parameters = ", ".join(each.text for each in self.parameters) or "void"
        return f"{self.result_text} {name}({parameters})"


@dataclass
class Table:
    headers: dict[str, list[str | Function]] = field(default_factory=dict)
    includes: dict[str, list[str]] = field(default_factory=dict)
    types: list[str] = field(default_factory=list)
    handles: dict[str, bool] = field(default_factory=dict)
    """For each opaque type, whether it is only ever lent."""
    functions: list[Function] = field(default_factory=list)

    @property
    def bound(self) -> list[Function]:
        return [each for each in self.functions if each.binding]


def _plain(type_text: str) -> str:
    return re.sub(r"\bconst ?", "", type_text).replace(" *", "*").replace("* ", "*").strip()


def _parameter(text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text)
    if match is None:
        return Parameter(text)
    kind, name, mark, lengths = match.groups()
    return Parameter(f"{kind} {name}", name, _plain(kind), mark, tuple(lengths.split("@")[1:]))


@functools.cache
def table() -> Table:
    made, module = Table(), ""
    items: list[str | Function] = []
    source = (FOLDER / "declarations.txt").read_text(encoding="utf-8")
    for line in re.split(r"\n(?! )", source):
        keyword, *words = line.split(" ")
        if keyword == "header":
            items = made.headers[words[0]] = []
            made.includes[words[0]] = words[1:]
        elif keyword == "use":
            module = words[0]
        elif keyword == "|":
            items.append(line[2:])
        elif keyword == "typedef":
            items.append(line)
            made.types.append(line)
        elif keyword in ("handles", "lent") and "(" not in line:
            made.handles.update(dict.fromkeys(words, keyword == "lent"))
            items += [f"typedef struct {name} {name};" for name in words]
        elif match := keyword not in ("", "//") and _FUNCTION.fullmatch(line):
            lent, result, name, parameters, binding, symbol = match.groups()
            function = Function(
                name, symbol or name, result, parameters, bool(lent), module, binding
            )
            items.append(function)
            made.functions.append(function)
    return made


def _declaration(item: str | Function) -> str:
    if isinstance(item, str):
        return item
    label = f' __asm__("{item.symbol}")' if item.symbol != item.name else ""
    return f"TF_CAPI_EXPORT extern {item.prototype(item.name)}{label};"


def _guarded(path: str, body: str) -> str:
    guard = re.sub(r"\W", "_", path).upper() + "_"
    return f"/* Written by thinflow. */\n#ifndef {guard}\n#define {guard}\n\n{body}\n#endif\n"


def header_texts() -> dict[str, str]:
    """Each header by its path under `include`."""
    strings = (FOLDER / "native" / "strings.h").read_text(encoding="utf-8")
    texts = {_STRINGS_HEADER: _guarded(_STRINGS_HEADER, strings)}
    for path, items in table().headers.items():
        lines = [
            f'#include "{each}"' if "/" in each else f"#include <{each}>"
            for each in table().includes[path]
        ]
        lines += ["", "#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
        lines += [*map(_declaration, items), "", "#ifdef __cplusplus", "}", "#endif"]
        texts[path] = _guarded(path, "\n".join(lines))
    return texts


def with_numbers_for_handles(text: str) -> str:
    """C text in which each opaque pointer is an integer, which Python handles much faster."""
    opaque = {*table().handles, "TF_Tensor", "TF_Status"}
    text = re.sub(r" THINFLOW_DEFAULT\(\w+\)", "", text)
    return re.sub(r"(?:const )?(\w+)\*", lambda m: "uintptr_t" if m[1] in opaque else m[0], text)
