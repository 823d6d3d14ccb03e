"""The summary ops of TensorFlow 1, which give a serialised `Summary` and write nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.catalog import OPS
from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.shapes import SCALAR
from thinflow.core.types import Array, InferredShape
from thinflow.formats import protos
from thinflow.ops.text.string_codecs import parse_message, serialize_tensor


class _Summary:
    differentiable = False

    def shape(*inputs: Any) -> InferredShape:
        return SCALAR


@op("ScalarSummary", "tags: string, values: T", "summary: string")
class ScalarSummary(_Summary):
    def kernel(tags: Array, values: Array) -> bytes:
        if tags.shape != values.shape:
            raise ValueError(f"tags and values differ in shape: {tags.shape} and {values.shape}")
        pairs = zip(tags.flat, values.flat, strict=True)
        summary = protos.Summary(value=[{"tag": tag, "simple_value": float(v)} for tag, v in pairs])
        return summary.SerializeToString()


@functools.cache
def _bucket_limits() -> np.ndarray:
    """They grow by a tenth, from 1e-12 to 1e20, on both sides of zero."""
    positive = np.append(np.cumprod([1e-12] + [1.1] * 773), np.finfo(np.float64).max)
    return np.concatenate([-positive[::-1], [0.0], positive])


@op("HistogramSummary", "tag: string, values: T", "summary: string")
class HistogramSummary(_Summary):
    def kernel(tag: Array, values: Array) -> bytes:
        values, limits = values.astype(np.float64).ravel(), _bucket_limits()
        if not np.isfinite(values).all():
            raise ValueError(f"NaN or infinity in the summary histogram for {tag.item().decode()}")
        counts = np.bincount(np.searchsorted(limits, values, "right"), minlength=len(limits))
        # A run of empty buckets is written as its last.
        kept = (counts > 0) | np.append(counts[1:] > 0, True)
        histogram = {
            "min": values.min(initial=limits[-1]),
            "max": values.max(initial=limits[0]),
            "num": values.size,
            "sum": values.sum(),
            "sum_squares": values @ values,
            "bucket_limit": limits[kept],
            "bucket": counts[kept],
        }
        return protos.Summary(value=[{"tag": tag.item(), "histo": histogram}]).SerializeToString()


@op("MergeSummary", "inputs: N*string", "summary: string")
class MergeSummary(_Summary):
    def kernel(inputs: list[Array]) -> bytes:
        merged = parse_message(protos.Summary, b"".join(s for each in inputs for s in each.flat))
        tags = [value.tag for value in merged.value if value.tag]
        if len(set(tags)) < len(tags):
            raise ValueError("The summaries to merge have a tag in common")
        return merged.SerializeToString()


def _numbered(tag: Array, kind: str, batch: Array, most: int) -> list[tuple[str, Array]]:
    """The first items of a batch with their tags, which have numbers unless one is the most."""
    base = f"{tag.item().decode()}/{kind}"
    return [(f"{base}/{n}" if most > 1 else base, item) for n, item in enumerate(batch[:most])]


def _as_pixels(image: Array, bad_color: Array) -> Array:
    """Floats are scaled to fill the range. If any is negative, zero becomes the middle grey."""
    if image.dtype == np.uint8:
        return image
    image = image.astype(np.float32)
    finite = np.isfinite(image).all(-1, keepdims=True)
    good = np.where(finite, image, 0)
    peak, signed = np.abs(good).max(initial=0), good.min(initial=0) < 0
    scale = np.float32(0 if peak < 1e-6 else (127 if signed else 255) / peak)
    pixels = (good * scale + np.float32(128 * signed)).astype(np.uint8)
    return np.where(finite, pixels, bad_color[: image.shape[-1]])


@op(
    "ImageSummary",
    "tag: string, tensor: T",
    "summary: string",
    "max_images: int = 3, T: type = float32, bad_color: tensor = None",
)
class ImageSummary(_Summary):
    def kernel(tag: Array, tensor: Array, *, max_images: int, bad_color: Array | None) -> bytes:
        from thinflow.formats.images import png

        if tensor.ndim != 4 or tensor.shape[3] not in (1, 3, 4):
            raise ValueError(f"The images must be 4-D with 1, 3 or 4 channels, not {tensor.shape}")
        red = np.array([255, 0, 0, 255], np.uint8) if bad_color is None else bad_color
        summary, sizes = protos.Summary(), ("height", "width", "colorspace")
        for name, image in _numbered(tag, "image", tensor, max_images):
            encoded = {"encoded_image_string": png.encode(_as_pixels(image, red), -1)}
            summary.value.add(tag=name, image=dict(zip(sizes, image.shape, strict=True)) | encoded)
        return summary.SerializeToString()


@op(
    "AudioSummaryV2",
    "tag: string, tensor: float32, sample_rate: float32",
    "summary: string",
    "max_outputs: int = 3",
)
class AudioSummaryV2(_Summary):
    def kernel(tag: Array, tensor: Array, sample_rate: Array, *, max_outputs: int) -> bytes:
        if tensor.ndim not in (2, 3) or sample_rate <= 0:
            raise ValueError("Audio must be 2-D or 3-D, and its sample_rate positive")
        summary, encoder = protos.Summary(), OPS["EncodeWav"]
        attrs = encoder.bind([dtypes.float32, dtypes.int32], {})
        for name, clip in _numbered(tag, "audio", np.atleast_3d(tensor), max_outputs):
            (encoded,) = encoder.run_kernel([clip, np.rint(sample_rate).astype(np.int32)], attrs)
            audio = summary.value.add(tag=name).audio
            audio.sample_rate, audio.content_type = float(sample_rate), "audio/wav"
            audio.length_frames, audio.num_channels = clip.shape
            audio.encoded_audio_string = encoded.item()
        return summary.SerializeToString()


@op(
    "TensorSummaryV2",
    "tag: string, tensor: T, serialized_summary_metadata: string",
    "summary: string",
)
class TensorSummaryV2(_Summary):
    def kernel(tag: Array, tensor: Array, serialized_summary_metadata: Array, *, T: DType) -> bytes:
        value = {
            "tag": tag.item(),
            "tensor": parse_message(protos.TensorProto, serialize_tensor(tensor, T)),
            "metadata": parse_message(protos.SummaryMetadata, serialized_summary_metadata.item()),
        }
        return protos.Summary(value=[value]).SerializeToString()


@op(
    "TensorSummary",
    "tensor: T",
    "summary: string",
    "description: string = '', labels: list(string) = [], display_name: string = ''",
)
class TensorSummary(_Summary):
    """As in TensorFlow, its attributes are only for those who read the graph."""

    def kernel(tensor: Array, *, T: DType) -> bytes:
        message = parse_message(protos.TensorProto, serialize_tensor(tensor, T))
        value = {"node_name": "TensorSummary", "tensor": message}
        return protos.Summary(value=[value]).SerializeToString()


@op(
    "AudioSummary",
    "tag: string, tensor: float32",
    "summary: string",
    "sample_rate: float, max_outputs: int = 3",
)
class AudioSummary(_Summary):
    def kernel(tag: Array, tensor: Array, *, sample_rate: float, max_outputs: int) -> bytes:
        rate = np.array(sample_rate, np.float32)
        return AudioSummaryV2.kernel(tag, tensor, rate, max_outputs=max_outputs)
