"""The commands and their help."""

import contextlib
import importlib.metadata
from typing import Annotated

import typer

from thinflow.cli.c_library import c_library
from thinflow.cli.doctor import doctor
from thinflow.cli.inspect import inspect
from thinflow.cli.link import link, unlink
from thinflow.cli.predict import predict
from thinflow.cli.profile import Top, Trace, explain, profile, profiled
from thinflow.cli.run import run_module, run_script, run_workers
from thinflow.cli.serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"thinflow {importlib.metadata.version('thinflow')}")
        raise typer.Exit()


@app.callback()
def thinflow(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Runs TensorFlow programs and models without TensorFlow."""


@app.command(no_args_is_help=True, context_settings={"allow_interspersed_args": False})
def run(
    program: Annotated[str, typer.Argument(help="A Python file, or with -m a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="Passed to the program.")] = None,
    module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    workers: Annotated[int, typer.Option("-n", min=1, help="Start this many workers.")] = 1,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show the time of each kernel.")
    ] = False,
    top: Top = 25,
    trace: Trace = None,
) -> None:
    """Run a Python program, with `import tensorflow` meaning thinflow."""
    if workers > 1 and (profile or trace):
        raise typer.BadParameter(
            "It profiles one process, so leave -n out.", param_hint="--profile"
        )
    if workers > 1:
        run_workers(workers, [*["-m"] * module, program, *(arguments or [])])
    with profiled(top, trace) if profile or trace else contextlib.nullcontext():
        (run_module if module else run_script)(program, arguments or [])


for _command in (inspect, predict, profile, explain, serve, c_library):
    app.command(no_args_is_help=True)(_command)
for _plain in (link, unlink, doctor):
    app.command()(_plain)
