"""The `thinflow` command."""

import sys


def main() -> None:
    """Runs the command that `sys.argv` names."""
    # Every program pays for what `run` imports, so it goes round the command-line library.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            from thinflow.cli.run import run_module

            run_module(module, arguments)
        case ["run", script, *arguments] if not script.startswith("-"):
            from thinflow.cli.run import run_script

            run_script(script, arguments)
        case _:
            from thinflow.cli.app import app

            app(prog_name="thinflow")
