"""Ops that write the event files which TensorBoard reads."""

from __future__ import annotations

import itertools
import os
import platform
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.catalog import OPS
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.errors import NotFoundError
from thinflow.core.locks import new_lock
from thinflow.core.registry import define_op, op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR
from thinflow.core.tensor import Tensor
from thinflow.core.types import InferredShape
from thinflow.formats import filesystem, protos
from thinflow.formats.records import RecordWriter
from thinflow.ops.text.string_codecs import parse_message, serialize_tensor

_file_numbers = itertools.count()
_ARRAYS = ("tensor", "values", "bad_color")


class EventFile(Resource):
    """An event file, which is flushed once enough events or time have gone by."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._records: RecordWriter | None = None

    def open(self, logdir: bytes, max_queue: int, flush_millis: int, suffix: bytes) -> None:
        with self._lock:
            if self._records is not None:
                return
            filesystem.make_folders(logdir)
            # TensorBoard reads a folder's files in the order of their names.
            stamp = f"{int(time.time()):010}.{platform.node()}.{os.getpid()}.{next(_file_numbers)}"
            name = f"events.out.tfevents.{stamp}{filesystem.as_text(suffix)}"
            self._records = RecordWriter(filesystem.join(logdir, name))
            self._max_queue, self._patience = max_queue, flush_millis / 1000
            self._waiting, self._flushed_at = 0, time.monotonic()
            self.write(file_version="brain.Event:2", source_metadata={"writer": "thinflow"})
            self.flush()

    def _opened(self) -> RecordWriter:
        if self._records is None:
            raise NotFoundError.of("The summary writer is closed, or has not been opened.")
        return self._records

    def write(self, **fields: object) -> None:
        self.append(protos.Event(wall_time=time.time(), **fields))

    def append(self, event: Any) -> None:
        with self._lock:
            self._opened().write(event.SerializeToString())
            self._waiting += 1
            late = time.monotonic() - self._flushed_at > self._patience
            if late or self._waiting > self._max_queue:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            self._opened().flush()
            self._waiting, self._flushed_at = 0, time.monotonic()

    def close(self) -> None:
        with self._lock:
            records, self._records = self._opened(), None
            records.close()


@op("SummaryWriter", "", "writer: resource", "shared_name: string = '', container: string = ''")
class SummaryWriter:
    stateful = True
    differentiable = False

    def shape() -> InferredShape:
        return SCALAR

    def state() -> Resource:
        return EventFile()

    def kernel(shared: np.ndarray, *, shared_name: str) -> Resource:
        return shared.item() if shared_name else EventFile()


def _define_use(name: str, inputs: str, action: Callable[..., None], attrs: str = "") -> None:
    """`action` gets the file and the inputs: `_ARRAYS` as arrays, the rest as Python scalars."""
    names = [entry.partition(":")[0] for entry in inputs.split(", ") if entry]

    def kernel(writer: np.ndarray, *arrays: np.ndarray, **given: object) -> None:
        pairs = zip(names, arrays, strict=True)
        action(writer.item(), *(a if n in _ARRAYS else a.item() for n, a in pairs), **given)

    def shape(writer: Tensor, *tensors: Tensor) -> Any:
        for input_name, tensor in zip(names, tensors, strict=True):
            if input_name not in _ARRAYS and tensor.shape.num_elements() not in (None, 1):
                raise ValueError(f"{input_name} must be a scalar, but has shape {tensor.shape}")
        return ()

    inputs = f"writer: resource, {inputs}".rstrip(", ")
    rules = {"kernel": kernel, "shape": shape, "differentiable": False}
    define_op(name, inputs, "", attrs, {}, stateful=True, effects=True, **rules)


def _write_tensor(file: Any, step: int, tensor: Any, tag: bytes, metadata: bytes, T: DType) -> None:
    value = protos.Summary.Value(tag=tag)
    value.tensor.ParseFromString(serialize_tensor(tensor, T))
    if metadata:
        value.metadata.CopyFrom(parse_message(protos.SummaryMetadata, metadata))
    file.write(step=step, summary={"value": [value]})


def _write_scalar(file: Any, step: int, tag: bytes, value: Any, T: DType) -> None:
    file.write(step=step, summary={"value": [{"tag": tag, "simple_value": float(value)}]})


def _write_summaries(file: Any, step: int, tensor: Any) -> None:
    file.write(step=step, summary=parse_message(protos.Summary, b"".join(tensor.flat)))


def _write_made_by(maker: str) -> Callable[..., None]:
    """The action that writes what one of the old summary ops gives."""

    def write(file: EventFile, step: int, tag: bytes, *given: object, **attrs: object) -> None:
        arrays = [np.array(tag, object)]
        arrays += [x if isinstance(x, np.ndarray) else np.array(x, np.float32) for x in given]
        if maker == "ImageSummary":
            attrs["bad_color"] = arrays.pop()
        types = [as_dtype(each.dtype) for each in arrays]
        (summary,) = OPS[maker].run_kernel(arrays, OPS[maker].bind(types, attrs))
        _write_summaries(file, step, summary)

    return write


_define_use(
    "CreateSummaryFileWriter",
    "logdir: string, max_queue: int32, flush_millis: int32, filename_suffix: string",
    EventFile.open,
)
_define_use("FlushSummaryWriter", "", EventFile.flush)
_define_use("CloseSummaryWriter", "", EventFile.close)
_define_use(
    "WriteSummary", "step: int64, tensor: T, tag: string, summary_metadata: string", _write_tensor
)
_define_use("WriteScalarSummary", "step: int64, tag: string, value: T", _write_scalar)
_define_use(
    "WriteHistogramSummary",
    "step: int64, tag: string, values: T",
    _write_made_by("HistogramSummary"),
    "T: type = float32",
)
_define_use(
    "WriteImageSummary",
    "step: int64, tag: string, tensor: T, bad_color: uint8",
    _write_made_by("ImageSummary"),
    "max_images: int = 3, T: type = float32",
)
_define_use(
    "WriteAudioSummary",
    "step: int64, tag: string, tensor: float32, sample_rate: float32",
    _write_made_by("AudioSummaryV2"),
    "max_outputs: int = 3",
)
_define_use("WriteRawProtoSummary", "step: int64, tensor: string", _write_summaries)
_define_use(
    "WriteGraphSummary",
    "step: int64, tensor: string",
    lambda file, step, graph: file.write(step=step, graph_def=graph.item()),
)
_define_use(
    "ImportEvent",
    "event: string",
    lambda file, event: file.append(parse_message(protos.Event, event)),
)
