"""The summary ops of TensorFlow 1, which give a serialised `Summary` and write nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from thinflow.core.registry import op
from thinflow.core.shapes import SCALAR
from thinflow.core.types import Array, InferredShape
from thinflow.formats import protos
from thinflow.ops.text.string_codecs import parse_message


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
