"""`thinflow c-library`: builds libtensorflow and its headers."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from thinflow.cli.reporting import errors_as_exit


def c_library(
    folder: Annotated[Path, Argument(help="Where to write lib/ and include/.")],
) -> None:
    """Build a libtensorflow.so, with headers, that runs C programs on thinflow."""
    from thinflow.capi.build import build_library

    with errors_as_exit():
        print(build_library(folder))
