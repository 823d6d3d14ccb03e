"""Summaries in the layouts that TensorBoard's dashboards read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api.summary._writers import summary_scope, write
from thinflow.composite.ragged.partitions import cast, up_to
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.types import TensorLike
from thinflow.formats import protos
from thinflow.ops.functions import array as arrays
from thinflow.tracing.scans import map_fn

_BUCKETS = 30
_WAV = b"\x10\x0b"  # An `AudioPluginData` whose encoding, field 2, is WAV, 11.


def _write(
    plugin: str, name: str, make: Callable[[], Any], step: Any, description: Any, data: bytes = b""
) -> Any:
    metadata = protos.SummaryMetadata(
        plugin_data={"plugin_name": plugin, "content": data}, summary_description=description
    )
    with summary_scope(name, f"{plugin.removesuffix('s')}_summary") as (tag, _):
        return write(tag, make, step, metadata)


def _of_rank(data: TensorLike, rank: int, what: str) -> Any:
    data = convert_to_tensor(data)
    if data.shape.rank not in (None, rank):
        raise ValueError(f"The data of a summary must be {what}, but has the shape {data.shape}.")
    return data if data.shape else raw.EnsureShape(data, shape=[None] * rank)


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Any:
    """Writes one number. Like the other summaries, it gives whether anything was written."""
    data = _of_rank(data, 0, "a scalar")
    return _write("scalars", name, lambda: cast(data, dtypes.float32), step, description)


def text(name: str, data: TensorLike, step: Any = None, description: str | None = None) -> Any:
    """Writes a string, or a table of them, which TensorBoard shows as Markdown."""
    data = convert_to_tensor(data)
    if data.dtype is not dtypes.string:
        raise TypeError(f"A text summary needs strings, not {data.dtype.name}.")
    return _write("text", name, lambda: data, step, description)


def _buckets(data: Any, count: TensorLike) -> Any:
    """A row for each bucket, with its two edges and the number of values between them."""
    values = cast(arrays.reshape(arrays.stop_gradient(data), [-1]), dtypes.float64)
    count, some = raw.Maximum(cast(count, dtypes.int32), 0), arrays.size(values) > 0
    low, high = (raw.SelectV2(some, extreme(values, 0), 0.0) for extreme in (raw.Min, raw.Max))
    width = (high - low) / cast(count, dtypes.float64)
    # The largest value belongs to the last bucket, as do all when they are equal.
    places = raw.SelectV2(values < high, raw.Floor((values - low) / width), float("inf"))
    places = cast(raw.Minimum(places, cast(count - 1, dtypes.float64)), dtypes.int32)
    counts = raw.UnsortedSegmentSum(arrays.ones_like(values), places, count)
    starts = low + width * cast(up_to(count), dtypes.float64)
    return arrays.stack([starts, arrays.concat([starts, [high]], 0)[1:], counts], 1)


def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Any:
    """Writes how the values are spread over buckets of one width, 30 by default."""
    count = _BUCKETS if buckets is None else buckets
    return _write("histograms", name, lambda: _buckets(data, count), step, description)


def _first(data: Any, max_outputs: Any) -> Any:
    if isinstance(max_outputs, int) and max_outputs < 0:
        raise ValueError(f"max_outputs cannot be negative, but is {max_outputs}.")
    return data[:max_outputs]


def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Any:
    """Writes the first images of a batch. Floats are clipped to [0, 1]."""

    def encoded() -> Any:
        from thinflow.api.image import convert_image_dtype

        images = _of_rank(data, 4, "[images, height, width, channels]")
        pixels = convert_image_dtype(_first(images, max_outputs), dtypes.uint8, saturate=True)
        return arrays.concat([raw.AsString(arrays.shape(images)[2:0:-1]), raw.EncodePng(pixels)], 0)

    return _write("images", name, encoded, step, description)


def audio(
    name: str,
    data: Any,
    sample_rate: TensorLike,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Any:
    """Writes the first clips of a batch, with samples in [-1, 1], as WAV."""
    if encoding not in (None, "wav"):
        raise ValueError(f"The only encoding is 'wav', not {encoding!r}.")

    def encoded() -> Any:
        clips = _first(_of_rank(data, 3, "[clips, frames, channels]"), max_outputs)
        files = map_fn(
            lambda clip: raw.EncodeWav(clip, sample_rate), clips, fn_output_signature=dtypes.string
        )
        files = arrays.reshape(files, [-1])
        return arrays.stack([files, arrays.zeros_like(files)], 1)  # The second column is labels.

    return _write("audio", name, encoded, step, description, _WAV)
