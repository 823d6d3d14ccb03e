"""Renews the tables that say which module defines each op, and each name at the top of `tf`.

They let start-up import only what a program uses. Run `make index` after adding or moving either.
With `--check` nothing is written, and the exit status says whether the tables are up to date.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from pathlib import Path

import thinflow.api
import thinflow.ops
from thinflow.core.catalog import OPS

PACKAGE = Path(thinflow.ops.__file__).parents[1]


def import_families(wanted: str | None = None) -> None:
    for module in pkgutil.walk_packages(thinflow.ops.__path__, "thinflow.ops."):
        if wanted not in OPS.defined:
            importlib.import_module(module.name)


def families() -> dict[str, str]:
    # One family may ask for another's op as it is imported, and the old table may be wrong.
    thinflow.ops.load_families = import_families
    import_families()
    return {
        name: op.family.removeprefix("thinflow.ops.")
        for name, op in OPS.defined.items()
        if op.family.startswith("thinflow.ops.")
    }


def areas() -> dict[str, str]:
    found: dict[str, str] = {}
    for module in pkgutil.iter_modules(thinflow.api.__path__):
        if module.name.startswith("_") and not (module.ispkg or module.name.endswith("__")):
            area = importlib.import_module(f"thinflow.api.{module.name}")
            for name in getattr(area, "__all__", ()):
                if found.setdefault(name, module.name) != module.name:
                    sys.exit(f"Both {found[name]} and {module.name} export {name}.")
    return found


def source(summary: str, variable: str, table: dict[str, str]) -> str:
    rows = "".join(f'    "{name}": "{table[name]}",\n' for name in sorted(table))
    return f'"""{summary} `make index` writes this file."""\n\n{variable} = {{\n{rows}}}\n'


def main() -> None:
    files = {
        "ops/index.py": source("The module that defines each op.", "FAMILIES", families()),
        "api/_index.py": source("The module that exports each name of `tf`.", "AREAS", areas()),
    }
    for name, text in files.items():
        if (PACKAGE / name).read_text() != text:
            if "--check" in sys.argv:
                sys.exit(f"{name} is out of date. Run `make index`.")
            (PACKAGE / name).write_text(text)


if __name__ == "__main__":
    main()
