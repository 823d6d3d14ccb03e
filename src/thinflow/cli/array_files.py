"""The files that `thinflow predict` reads its inputs from and writes its outputs to."""

from __future__ import annotations

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thinflow.cli import values
from thinflow.cli.csv_input import CsvOptions, read_csv
from thinflow.cli.reporting import InputError
from thinflow.cli.values import Arrays, Specs
from thinflow.formats import filesystem, records
from thinflow.formats.damage import HEAD_SIZE, refuse_lfs_pointer


def read_inputs(arguments: Sequence[str], specs: Specs, options: CsvOptions) -> Arrays:
    """The inputs in some files, each given as `FILE` or as `NAME=FILE`."""
    found: Arrays = {}
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if (
            equals
            and not filesystem.exists(argument)
            and (name in specs or filesystem.exists(path))
        ):
            values.check_names([name], specs, optional=specs)
            arrays = _read(path, {name: specs[name]}, options)
        else:
            arrays = _read(argument, specs, options)
        if twice := found.keys() & arrays.keys():
            raise InputError(f"The input {min(twice)!r} is given twice.")
        found |= arrays
    return found


def _read(path: str, specs: Specs, options: CsvOptions) -> Arrays:
    with filesystem.open_for_reading(path) as file:
        refuse_lfs_pointer(file.read(HEAD_SIZE), path)
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".csv", ".tsv"):
        return read_csv(path, specs, options)
    if suffix in (".json", ".jsonl"):
        return _from_json(_read_json(path, suffix), specs)
    if suffix in (".npy", ".npz"):
        arrays = _read_numpy(path)
        if len(arrays) == 1 and set(arrays) <= {"", "arr_0"} - set(specs):
            arrays = dict.fromkeys([values.only_input(specs)], *arrays.values())
    elif (compression := records.compression_of(path)) is not None:
        content = list(records.read_records(path, compression))
        arrays = {values.only_input(specs): np.array(content, object)}
    else:
        raise InputError(f"{path} is not a .npy, .npz, .json, .jsonl, .csv, .tsv or TFRecord file.")
    values.check_names(arrays, specs, optional=specs)
    return {name: values.converted(each, name, specs[name].dtype) for name, each in arrays.items()}


def _read_json(path: str, suffix: str) -> Any:
    content = filesystem.read_bytes(path)
    if suffix == ".json":
        return values.parse_json(content, path)
    lines = enumerate(content.splitlines(), 1)
    return [values.parse_json(line, f"{path}, line {n},") for n, line in lines if line.strip()]


def _from_json(value: Any, specs: Specs) -> Arrays:
    # A request for TensorFlow Serving is taken as it is.
    for key in {"instances", "inputs"} - set(specs):
        if isinstance(value, dict) and list(value) == [key]:
            value = value[key]
    return (values.from_rows if isinstance(value, list) else values.from_columns)(value, specs)


def _read_numpy(path: str) -> Arrays:
    try:
        with filesystem.open_for_reading(path) as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is no array, or holds Python objects" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read as a NumPy file: {cause}.") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} holds something other than arrays.")
    return arrays


def json_lines(arrays: Arrays) -> Iterator[str]:
    """The text of a JSON object, with a line for each example of each output."""
    yield "{"
    for number, (name, array) in enumerate(arrays.items(), 1):
        key, end = json.dumps(name), "," * (number < len(arrays))
        content = values.to_json(array)
        if not array.ndim or not math.prod(array.shape):
            yield f"  {key}: {_dumped(content)}{end}"
            continue
        yield f"  {key}: ["
        for count, row in enumerate(content, 1):
            yield f"    {_dumped(row)}{',' * (count < len(content))}"
        yield f"  ]{end}"
    yield "}"


def _dumped(value: Any) -> str:
    """JSON in which accents stay readable, unless something in it could act on a terminal."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def check_output(path: str, sources: Sequence[str]) -> None:
    """Raises now, rather than after a long run, if the outputs cannot go to this file."""
    if not path.lower().endswith((".json", ".npz")):
        raise InputError(f"The output {path} must end in .json or .npz.")
    folder = filesystem.split(path)[0]
    if folder and not filesystem.scheme_of(path) and not filesystem.is_folder(folder):
        raise InputError(f"The output cannot be written, as there is no folder {folder}.")
    read = {os.path.realpath(each) for text in sources for each in (text, text.partition("=")[2])}
    if os.path.realpath(path) in read:
        raise InputError(f"The output {path} would replace an input. Give it another name.")


def write_outputs(path: str, arrays: Arrays) -> None:
    """Writes a `.json` or `.npz` file. A failure leaves an earlier file as it was."""
    with filesystem.Replacement() as replacement, replacement.open(path) as file:
        if path.lower().endswith(".json"):
            file.writelines(f"{line}\n".encode() for line in json_lines(arrays))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(name, array), allow_pickle=False)


def _storable(name: str, array: np.ndarray) -> np.ndarray:
    """The array in a dtype that plain NumPy reads back."""
    if not array.dtype.hasobject:
        return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
    if any(item.endswith(b"\0") for item in array.flat):
        raise InputError(f"NumPy would drop the zero bytes at the end of {name!r}. Write .json.")
    return array.astype(bytes)
