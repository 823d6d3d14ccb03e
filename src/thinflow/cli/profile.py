"""`thinflow profile` and `thinflow explain`: how a model runs, and where its time goes."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from typer import Argument, Option

from thinflow.cli.reporting import errors_as_exit

Model = Annotated[str, Argument(help="A SavedModel, a frozen graph, or a checkpoint's .meta.")]
Inputs = Annotated[
    list[str] | None, Argument(help="As for predict. Without any, inputs are made up.")
]
Signature = Annotated[str | None, Option(help="The SavedModel's function to call.")]
Tags = Annotated[str | None, Option(help="Which graph of a SavedModel, as TAG,TAG.")]
Fetch = Annotated[list[str] | None, Option(help="An output of a graph. Repeatable.")]
Size = Annotated[int, Option(min=0, help="For each unknown dimension of a made-up input.")]
Top = Annotated[int, Option(min=0, help="How many kernels to list; 0 for all.")]
Trace = Annotated[str | None, Option(help="Write a trace for Perfetto to this .json file.")]


def _call(
    model: str, inputs: Any, signature: Any, tags: Any, fetch: Any, size: int
) -> Callable[[], Any]:
    import numpy as np

    from thinflow.cli import array_files
    from thinflow.cli.csv_input import CsvOptions
    from thinflow.cli.models import open_endpoint
    from thinflow.cli.reporting import InputError

    def made_up(name: str, spec: Any) -> Any:
        if spec.shape.rank is None:
            raise InputError(f"The rank of the input {name!r} is unknown, so give it in a file.")
        shape = [size if dim is None else dim for dim in spec.shape]
        if spec.dtype.is_floating:
            return np.random.default_rng(0).random(shape).astype(spec.dtype.numpy)
        return np.full(shape, b"" if spec.dtype.numpy.hasobject else 0, spec.dtype.numpy)

    endpoint = open_endpoint(model, signature, tags, fetch or ())
    if inputs:
        options = CsvOptions(None, None, None, None, "utf-8")
        arrays = array_files.read_inputs(inputs, endpoint.inputs, options)
    else:
        needed = {n: spec for n, spec in endpoint.inputs.items() if n not in endpoint.defaults}
        arrays = {name: made_up(name, spec) for name, spec in needed.items()}
    return lambda: endpoint(arrays)


def profile(
    model: Model,
    inputs: Inputs = None,
    signature: Signature = None,
    tags: Tags = None,
    fetch: Fetch = None,
    size: Size = 1,
    seconds: Annotated[float, Option(min=0, help="How long to keep calling the model.")] = 1,
    top: Top = 25,
    trace: Trace = None,
) -> None:
    """Show the time of each kernel and host step in one call of a model."""
    from thinflow.cli.profile_report import compilation_line, cost_lines, profile_lines
    from thinflow.runtime.profiling import Recorder

    with errors_as_exit():
        call = _call(model, inputs, signature, tags, fetch, size)
        with Recorder() as first:
            call()
        calls, end = 0, time.perf_counter() + seconds
        with Recorder() as recorder:
            while not calls or time.perf_counter() < end:
                call()
                calls += 1
        print(*profile_lines(recorder, top, calls), compilation_line(first), sep="\n")
        print(*cost_lines(recorder, False), sep="\n")
        if trace is not None:
            recorder.write_trace(trace)


def explain(
    model: Model,
    inputs: Inputs = None,
    signature: Signature = None,
    tags: Tags = None,
    fetch: Fetch = None,
    size: Size = 1,
    threads: Annotated[int, Option(min=0, help="Also estimate the speed-up on this many.")] = 0,
) -> None:
    """Show which ops of a model share a kernel, and which run on the host and why."""
    from thinflow.cli.profile_report import explanation_lines, scaling_lines
    from thinflow.compiler.cpu.threads import plan_for, set_threads
    from thinflow.runtime.profiling import Recorder

    with errors_as_exit():
        if threads:
            plan_for(threads)
            set_threads(1)
        call = _call(model, inputs, signature, tags, fetch, size)
        call()  # What is computed once from the weights is no part of a call.
        with Recorder() as recorder:
            call()
        print(*explanation_lines(recorder), sep="\n")
        if threads:
            print(*scaling_lines(recorder, threads), sep="\n")


@contextlib.contextmanager
def profiled(top: int, trace: str | None) -> Iterator[None]:
    """Reports on a whole program when it ends, apart from the program's own output."""
    from thinflow.cli.profile_report import compilation_line, cost_lines, profile_lines
    from thinflow.runtime.profiling import Recorder

    recorder = Recorder().start()
    try:
        yield
    finally:
        recorder.stop()
        print(*profile_lines(recorder, top), compilation_line(recorder), sep="\n", file=sys.stderr)
        print(*cost_lines(recorder, True), sep="\n", file=sys.stderr)
        if trace is not None:
            with errors_as_exit():
                recorder.write_trace(trace)
