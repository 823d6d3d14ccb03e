"""Summarises a result, so that the two engines' can be compared across processes."""

import numpy as np

SAMPLES = 2048


def summary(tf, result):
    """For each tensor in a result: its dtype, its shape, and elements from all over it."""
    parts = []
    for item in tf.nest.flatten(result):
        dense = tf.convert_to_tensor(item) if isinstance(item, tf.IndexedSlices) else item
        for tensor in tf.nest.flatten(dense, expand_composites=True):
            array = np.asarray(tensor)
            places = np.random.default_rng(0).integers(max(array.size, 1), size=SAMPLES)
            sample = array.ravel() if array.size <= SAMPLES else array.ravel()[places]
            if tensor.dtype.is_floating:
                sample = sample.astype(np.float64)
            parts.append((tensor.dtype.name, array.shape, sample))
    return parts


def difference(ours, theirs, tolerance):
    """How two summaries differ, or `None`. With no tolerance, only dtypes and shapes count."""
    if len(ours) != len(theirs):
        return f"{len(ours)} results, not {len(theirs)}"
    for number, ((*kind, found), (*wanted, expected)) in enumerate(zip(ours, theirs, strict=True)):
        if kind != wanted:
            return f"result {number} is {kind}, not {wanted}"
        if tolerance is None:
            continue
        if expected.dtype.kind in "fc":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            same = np.isclose(found, expected, 0, tolerance * scale, equal_nan=True)
        else:
            same = found == expected
        if not same.all():
            return f"result {number} has {found[~same][0]!r}, not {expected[~same][0]!r}"
    return None
