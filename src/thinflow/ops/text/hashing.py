"""Ops that hash strings."""

from __future__ import annotations

import math

import numpy as np

from thinflow.columns import hashing
from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.text.strings import per_string


def _checked(num_buckets: int) -> int:
    if num_buckets < 1:
        raise ValueError(f"num_buckets must be at least 1, not {num_buckets}")
    return num_buckets


@per_string("StringToHashBucket", "num_buckets: int", "string_tensor: string", "output: int64")
def _hash_bucket(string_tensor: Array, *, num_buckets: int) -> Array:
    return hashing.murmur_hashes(string_tensor, _checked(num_buckets)).view(np.int64)


@per_string("StringToHashBucketFast", "num_buckets: int", outputs="output: int64")
def _hash_bucket_fast(input: Array, *, num_buckets: int) -> Array:
    return hashing.fingerprints(input, _checked(num_buckets)).view(np.int64)


@per_string("StringToHashBucketStrong", "num_buckets: int, key: list(int)", outputs="output: int64")
def _hash_bucket_strong(input: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    if len(key) != 2:
        raise ValueError(f"The key must be two integers, not {len(key)}")
    return hashing.sip_hashes(key, input, _checked(num_buckets)).view(np.int64)


@op("Fingerprint", "data: T, method: string", "fingerprint: uint8")
class Fingerprint:
    takes_columns = True
    differentiable = False
    free_axes = free.first(0)

    def shape(data: Tensor, method: Tensor) -> InferredShape:
        method.shape.assert_has_rank(0)
        return [data.shape.with_rank_at_least(1)[0], 8]

    def kernel(data: Array, method: Array, *, T: DType) -> Array:
        if method.item() != b"farmhash64":
            raise ValueError(f"The method must be 'farmhash64', not {rows.shown(method.item())}")
        table = data.reshape(len(data), math.prod(data.shape[1:]))
        if T.kind == "string":
            table = hashing.fingerprints(table)
            if table.shape[1] == 1:
                return table.view(np.uint8)
        return hashing.fingerprints(rows.as_bytes(table)).view(np.uint8).reshape(len(data), 8)
