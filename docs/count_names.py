"""Rewrites the table of coverage in compatibility.md, from the TensorFlow that is installed."""

import re
import textwrap
import types
from pathlib import Path

import tensorflow

import thinflow

PAGE = Path(__file__).with_name("compatibility.md")
LEFT_OUT = {"compat", "experimental", "keras", "tpu", "dtensor", "mlir", "xla", "security"}
MOST_NAMED = 12


def public(module, wanted):
    names = (name for name in dir(module) if not name.startswith("_") and name not in LEFT_OUT)
    return [name for name in names if wanted == isinstance(getattr(module, name), types.ModuleType)]


def rows(theirs, ours, path):
    if names := public(theirs, False):
        lacking = [name for name in names if not hasattr(ours, name)]
        listed = ", ".join(f"`{name}`" for name in lacking) if len(lacking) <= MOST_NAMED else ""
        yield path, len(names), len(lacking), listed
    for name in public(theirs, True):
        if getattr(theirs, name).__name__.startswith("tensorflow._api"):
            yield from rows(getattr(theirs, name), getattr(ours, name, None), f"{path}.{name}")


def table():
    found = list(rows(tensorflow, thinflow, "tf"))
    whole = ", ".join(f"`{path}` ({count})" for path, count, lacking, _ in found if not lacking)
    lines = [textwrap.fill(f"Complete: {whole}.", 105), ""]
    lines += ["| Namespace | Names | Lacking |", "| --- | --- | --- |"]
    lines += [
        f"| `{path}` | {n - lack} of {n} | {names} |" for path, n, lack, names in found if lack
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    between = r"(?s)(?<=<!-- coverage -->\n).*(?=<!-- end -->)"
    PAGE.write_text(re.sub(between, f"{table()}\n", PAGE.read_text()))
