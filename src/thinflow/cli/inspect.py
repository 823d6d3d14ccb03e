"""`thinflow inspect`: what is in a model, a checkpoint, a graph or a TFRecord file."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import typer

from thinflow.cli.reporting import errors_as_exit, printable, shape_text

_MOST_ROWS = 40


def inspect(
    path: Annotated[
        str, typer.Argument(help="A SavedModel, checkpoint, graph, .tflite or TFRecord file.")
    ],
    everything: Annotated[bool, typer.Option("--all", help="Do not shorten long lists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
) -> None:
    """Show a model's signatures and variables, and any ops that thinflow lacks. Runs nothing."""
    from thinflow.cli.survey import survey

    with errors_as_exit():
        report = survey(path)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # A name that is folded cannot be searched for.
    for title, rows in _sections(report):
        console.print(printable(title), style="bold")
        if rows:
            console.print(_table(rows, None if everything else _MOST_ROWS))
        console.print()


def _table(rows: list[Sequence[Any]], most: int | None) -> Any:
    from rich.table import Table

    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for _ in rows[0]:
        table.add_column(overflow="fold")
    for row in rows[:most]:
        table.add_row(*map(printable, row))
    if most is not None and len(rows) > most:
        table.add_row(f"... and {len(rows) - most} more (--all shows them)")
    return table


def _tensor_rows(tensors: Iterable[dict[str, Any]], *label: str) -> list[Sequence[Any]]:
    return [(*label, each["name"], each["dtype"], shape_text(each["shape"])) for each in tensors]


_Sections = Iterator[tuple[str, list[Sequence[Any]]]]


def _sections(report: dict[str, Any]) -> _Sections:
    yield f"{report['kind']} {report['path']}", []
    for graph in report.get("graphs", ()):
        yield from _graph_sections(graph)
    if "operators" in report:
        yield from _signature_sections(report["signatures"])
        operators = report["operators"]
        yield (
            f"Operators: {sum(operators.values()):,}",
            [(k, f"{n:,}") for k, n in operators.items()],
        )
    if "variables" in report:
        variables = report["variables"]
        count = sum(math.prod(each["shape"]) for each in variables)
        yield f"Variables: {len(variables):,}, with {count:,} values", _tensor_rows(variables)
    if "records" in report:
        yield from _record_sections(report)


def _signature_sections(signatures: dict[str, Any]) -> _Sections:
    for key, each in signatures.items():
        rows = _tensor_rows(each["inputs"], "input") + _tensor_rows(each["outputs"], "output")
        yield f"Signature {key}", rows


def _graph_sections(graph: dict[str, Any]) -> _Sections:
    title = f"Graph of {graph['nodes']:,} nodes"
    if "signatures" in graph:
        writer = f", in the format of TensorFlow {graph['written_by']}" * bool(graph["written_by"])
        yield f"{title}, tagged {','.join(graph['tags'])}{writer}", []
        yield from _signature_sections(graph["signatures"])
        if not graph["signatures"]:
            yield "Signatures: none", []
        if graph["assets"]:
            yield "Assets", [(name,) for name in graph["assets"]]
    else:
        outputs = [("likely output", name, "", "") for name in graph["likely_outputs"]]
        yield title, [*_tensor_rows(graph["inputs"], "input"), *outputs]
    for key, title in (
        ("missing_ops", "Ops that thinflow lacks"),
        ("file_ops", "Ops that touch files"),
    ):
        rows: list[Sequence[Any]] = [
            (op, f"reached by {', '.join(users)}" if users else "not reached")
            for op, users in graph[key].items()
        ]
        yield title + ("" if rows else ": none"), rows


def _record_sections(report: dict[str, Any]) -> _Sections:
    from thinflow.cli.survey import SAMPLED_RECORDS

    compression = report["compression"] or "none"
    yield (
        f"Records: {report['records']:,}, of {report['bytes']:,} bytes; compression: {compression}",
        [],
    )
    rows: list[Sequence[Any]] = []
    for each in report["features"]:
        length = " to ".join(map(str, dict.fromkeys(each["values"])))
        rows.append((each["name"], each["dtype"], f"length {length}", f"in {each['records']:,}"))
    sampled = min(report["records"], SAMPLED_RECORDS)
    yield (
        f"Features of tf.train.Example in the first {sampled:,}" + ("" if rows else ": none"),
        rows,
    )
