"""`thinflow predict`: runs a model on the examples in some files."""

from typing import Annotated

import typer
from typer import Argument, Option

from thinflow.cli.reporting import InputError, errors_as_exit

_CSV = "CSV files"


def predict(
    model: Annotated[
        str, Argument(help="A SavedModel, a frozen graph, a checkpoint's .meta, or a .tflite file.")
    ],
    inputs: Annotated[
        list[str] | None,
        Argument(help="FILE or NAME=FILE: .npy, .npz, .json, .jsonl, .csv, .tsv or TFRecord."),
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="A .npz or .json file. Else JSON is printed.")
    ] = None,
    signature: Annotated[str | None, Option(help="The model's function to call.")] = None,
    tags: Annotated[str | None, Option(help="Which graph of a SavedModel, as TAG,TAG.")] = None,
    fetch: Annotated[list[str] | None, Option(help="An output of a graph. Repeatable.")] = None,
    batch_size: Annotated[
        int | None,
        Option(min=0, help="Rows in one call, on your word that rows are independent; 0 for all."),
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether the first row names the columns.", rich_help_panel=_CSV)
    ] = None,
    columns: Annotated[
        str | None, Option(help="Names or numbers from 1, as A,B,C.", rich_help_panel=_CSV)
    ] = None,
    delimiter: Annotated[
        str | None, Option(help="One character, or 'tab'.", rich_help_panel=_CSV)
    ] = None,
    decimal: Annotated[str | None, Option(help="'.' or ','.", rich_help_panel=_CSV)] = None,
    encoding: Annotated[str, Option(help="Such as cp1252.", rich_help_panel=_CSV)] = "utf-8",
) -> None:
    """Run a model on the examples in some files."""
    from thinflow.cli import array_files
    from thinflow.cli.batches import run_in_batches
    from thinflow.cli.csv_input import CsvOptions
    from thinflow.cli.models import open_endpoint

    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise typer.BadParameter("It must be one character, or 'tab'.", param_hint="--delimiter")
    if decimal not in (None, ".", ","):
        raise typer.BadParameter("It must be '.' or ','.", param_hint="--decimal")
    with errors_as_exit():
        if output is not None:
            array_files.check_output(output, [model, *(inputs or ())])
        endpoint = open_endpoint(model, signature, tags, fetch or ())
        if inputs and not endpoint.inputs:
            raise InputError("The model takes no inputs, so give it no files.")
        options = CsvOptions(delimiter, decimal, header, columns, encoding)
        arrays = array_files.read_inputs(inputs or (), endpoint.inputs, options)
        results = run_in_batches(endpoint, arrays, batch_size)
        if output is None:
            print(*array_files.json_lines(results), sep="\n")
        else:
            array_files.write_outputs(output, results)
