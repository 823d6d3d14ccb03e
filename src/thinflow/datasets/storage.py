"""Datasets on disk, laid out as TensorFlow's: a spec, a record of the run, and numbered shards."""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from thinflow.composite import structures
from thinflow.core import dtypes, nest
from thinflow.core.context import context
from thinflow.core.errors import NotFoundError, OpError, UnimplementedError
from thinflow.core.resources import Resource
from thinflow.core.upward import upward
from thinflow.datasets import elements
from thinflow.datasets.base import DatasetBase, checked, int64, make, wrap
from thinflow.datasets.mapping import Mapping
from thinflow.datasets.readers.caches import read_elements, write_element
from thinflow.datasets.sources import Sources
from thinflow.datasets.tracing import trace
from thinflow.formats import filesystem, protos
from thinflow.formats.records import RecordWriter
from thinflow.ops.data.datasets import Closure
from thinflow.ops.text.string_codecs import parse_message

_SPEC_FILE = "dataset_spec.pb"
_RUN_FILE = "snapshot.metadata"
_FORMAT_VERSION = 2
_POLL_SECONDS = 2


def _compression(name: str | None) -> str:
    if name not in (None, "", "NONE", "GZIP", "ZLIB"):
        raise UnimplementedError.of(f"compression must be 'GZIP', 'ZLIB' or None, not {name!r}.")
    return "" if name in (None, "NONE") else str(name)


def _shard_function(shard_func: Callable[..., Any] | None, spec: Any) -> Closure | None:
    if shard_func is None:
        return None
    traced = trace(shard_func, spec, "save")
    if not traced.gives_scalar(dtypes.int64) and not traced.gives_scalar(dtypes.int32):
        raise TypeError(f"`shard_func` must return an integer scalar, not {traced.result}.")
    return Closure(traced.graph, [tensor._value for tensor in traced.captures])


def _write(dataset: DatasetBase, path: str, compression: str, shard_of: Closure | None) -> None:
    spec = dataset.element_spec
    types = elements.attrs_of(spec)["output_types"]
    run, count = str(secrets.randbits(63)), 0
    filesystem.make_folders(filesystem.join(path, run))
    writers: dict[int, RecordWriter] = {}
    with contextlib.ExitStack() as closing:
        for element in upward.datasets.open_dataset(dataset._variant_tensor._value[()]):
            shard = int(shard_of(element)[0]) if shard_of else 0
            if shard not in writers:
                folder = filesystem.join(path, run, f"{shard:08}.shard")
                filesystem.make_folders(folder)
                file = filesystem.join(folder, "00000000.snapshot")
                writers[shard] = RecordWriter(file, compression)
                closing.callback(writers[shard].close)
            write_element(writers[shard], element, types)
            count += 1
    record = protos.SnapshotMetadataRecord(
        run_id=run,
        creation_timestamp=time.time_ns() // 1000,
        version=_FORMAT_VERSION,
        dtype=[dtype.as_datatype_enum for dtype in types],
        num_elements=count,
        finalized=True,
    )
    # The record of the run comes last, so an interrupted save leaves an earlier one readable.
    for name, message in ((_SPEC_FILE, structures.encode(spec)), (_RUN_FILE, record)):
        filesystem.replace_bytes(filesystem.join(path, name), message.SerializeToString())


class _Shards(Resource):
    """Reads the shard whose folder it is given."""

    def __init__(self, compression: str, spec: Any) -> None:
        self.compression, self.types = compression, elements.attrs_of(spec)["output_types"]
        self.identity = compression
        """What a fingerprint takes for it. The folders are arguments, named after their run."""

    def start(self, args: Any) -> Iterator[Any]:
        folder = filesystem.as_text(args[0].item())
        files = [filesystem.join(folder, name) for name in sorted(filesystem.list_folder(folder))]
        parts = (read_elements(file, self.compression, self.types) for file in files)
        return itertools.chain.from_iterable(parts)


class Storage(Sources, Mapping):
    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        checkpoint_args: Any = None,
    ) -> None:
        """Writes all the elements to a folder, for `Dataset.load`."""
        if checkpoint_args is not None:
            raise UnimplementedError.of("Dataset.save does not support `checkpoint_args`.")
        if context.graph is not None:
            raise UnimplementedError.of("Dataset.save works only in eager mode.")
        shard_of = _shard_function(shard_func, self.element_spec)
        _write(self, filesystem.as_text(path), _compression(compression), shard_of)

    @classmethod
    def load(
        cls,
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[[Any], Any] | None = None,
        wait: bool = False,
    ) -> Self:
        """The dataset that `save` wrote. `reader_func` makes one of the dataset of its shards."""
        path = filesystem.as_text(path)
        run_file = filesystem.join(path, _RUN_FILE)
        while not filesystem.exists(run_file):
            if not wait:
                raise NotFoundError.of(f"{path} is not a saved dataset: it has no {_RUN_FILE}.")
            time.sleep(_POLL_SECONDS)
        if element_spec is None:
            content = filesystem.read_bytes(filesystem.join(path, _SPEC_FILE))
            element_spec = structures.decode(parse_message(protos.StructuredValue, content))
        spec = nest.list_to_tuple(element_spec)
        return cls._of_run(path, spec, _Shards(_compression(compression), spec), reader_func)

    @classmethod
    def _of_run(
        cls, path: str, spec: Any, shard_reader: _Shards, reader_func: Callable[[Any], Any] | None
    ) -> Self:
        source, run_file = shard_reader.make_handle(), filesystem.join(path, _RUN_FILE)
        run = parse_message(protos.SnapshotMetadataRecord, filesystem.read_bytes(run_file))
        if not run.finalized or run.version != _FORMAT_VERSION:
            raise UnimplementedError.of(
                f"The dataset in {path} is unfinished or of another format."
            )
        folder = filesystem.join(path, run.run_id)
        names = sorted(filesystem.list_folder(folder)) if run.num_elements else []
        folders = cls.from_tensor_slices([filesystem.join(folder, name) for name in names])
        shards = folders.map(lambda each: make("_PythonDataset", spec, source, [each]))
        if reader_func is not None:
            return checked(reader_func(shards), "The result of `reader_func`")
        dataset = shards.interleave(lambda shard: shard)
        dataset = dataset._then("AssertCardinalityDataset", int64(run.num_elements))
        return wrap(dataset._variant_tensor, spec, kind="Load")

    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: Callable[[Any], Any] | None = None,
        shard_func: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """Saves the elements now, unless the same pipeline has already, and reads them back.

        What comes from Python code, or from files whose names are computed, cannot be told to be
        the same. It is saved anew, and removed once the result is no longer used.
        """
        from thinflow.datasets.fingerprints import fingerprint

        compression = _compression(None if compression == "AUTO" else compression)
        if context.graph is not None:
            raise UnimplementedError.of("Dataset.snapshot works only in eager mode.")
        shard_of = _shard_function(shard_func, self.element_spec)
        number, is_complete = fingerprint(self._variant_tensor._value[()], compression, shard_of)
        folder = filesystem.join(
            path, str(number) if is_complete else f"temporary-{secrets.token_hex(8)}"
        )
        source = _Shards(compression, self.element_spec)
        if not is_complete:
            weakref.finalize(source, _remove, folder, os.getpid())
        if not filesystem.exists(filesystem.join(folder, _RUN_FILE)):
            _write(self, folder, compression, shard_of)
        return self._of_run(folder, self.element_spec, source, reader_func)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OpError):
            filesystem.remove_tree(folder)
