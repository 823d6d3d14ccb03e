"""Reductions, running totals, segments and bins against TensorFlow's."""

from math import inf, nan

import numpy as np

import thinflow as tf
from op_table import bools, case, floats, ints, table_tests

REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm"]
NONE = np.int32([])

test_reductions = table_tests(
    [
        *(
            case(op, input=floats(2, 3, 4), reduction_indices=axes, keep_dims=keep)
            for op in REDUCTIONS
            for axes, keep in (([0, -1], False), (1, False), ([1], True), ([0, 1, 2], False))
        ),
        *(case(op, input=ints(3, 4, low=-5), reduction_indices=1) for op in REDUCTIONS),
        *(case(op, input=floats(0, 2), reduction_indices=0) for op in REDUCTIONS),
        *(case(op, input=floats(3, dtype="float16"), reduction_indices=0) for op in REDUCTIONS),
        *(case(op, input=floats(2, 2), reduction_indices=NONE) for op in REDUCTIONS[:5]),
        *(
            case(op, input=floats(2, 3, dtype="complex64"), reduction_indices=0)
            for op in REDUCTIONS[:3]
        ),
        *(case(op, input=bools(3, 2), reduction_indices=np.int64([1])) for op in ("All", "Any")),
        case("Sum", input=floats(2), reduction_indices=1),
        case("Sum", input=floats(2, 2), reduction_indices=[0, 0]),
        case("Sum", input=floats(), reduction_indices=0),
        case("Mean", input=np.int8([100, 100, 101]), reduction_indices=0),
        case("Prod", input=[[0.0, 2, 3], [0, 0, 4]], reduction_indices=1),
        case("Prod", input=floats(2, 3), reduction_indices=[0, 1], gradient_order=2),
        case("Max", input=[1.0, 3, 3], reduction_indices=0),
        case("Max", input=[1.0, nan, 3], reduction_indices=0, gradient_order=0),
        case("Min", input=np.zeros((0,), np.int32), reduction_indices=0),
    ]
)

test_positions = table_tests(
    [
        row
        for op in ("ArgMax", "ArgMin")
        for row in (
            case(op, input=floats(3, 4, 2), dimension=1),
            case(op, input=ints(3, 20, high=3), dimension=-1, output_type="int32"),
            case(op, input=bools(3, 4), dimension=0),
            case(op, input=[[1, nan, 2, 0], [nan, 3, 1, 2], [nan] * 4, [-inf] * 4], dimension=1),
            case(op, input=floats(0, 2), dimension=0),
            case(op, input=floats(0, 2), dimension=1),
            case(op, input=floats(2), dimension=1),
        )
    ]
)

test_running_totals = table_tests(
    [
        *(
            case(op, x=floats(3, 4), axis=-1, exclusive=exclusive, reverse=reverse)
            for op in ("Cumsum", "Cumprod")
            for exclusive in (False, True)
            for reverse in (False, True)
        ),
        case("Cumsum", x=ints(3, 2, dtype="int8"), axis=0),
        case("Cumsum", x=floats(0, 2), axis=0, exclusive=True),
        case("Cumsum", x=floats(2), axis=1),
        case("Cumprod", x=[2.0, 0, 3], axis=0, gradient_order=0),
        case("CumulativeLogsumexp", x=floats(2, 4), axis=1, reverse=True),
        case("CumulativeLogsumexp", x=floats(4), axis=0, exclusive=True, gradient_order=0),
    ]
)

KINDS = ["Sum", "Prod", "Max", "Min"]
test_segments = table_tests(
    [
        *(
            case(f"UnsortedSegment{kind}", data=data, segment_ids=ids, num_segments=4)
            for kind in KINDS
            for data, ids in (
                (floats(5, 2), [2, 0, -1, 2, 0]),
                (ints(2, 2, 3), np.int64([[1, 0], [1, 3]])),
                ([0.0, 2, 2, 0, 0], [0, 0, 0, 1, 1]),
                (floats(2), [0, 4]),
            )
        ),
        *(
            case(f"Segment{kind}", data=data, segment_ids=ids)
            for kind in [*KINDS, "Mean"]
            for data, ids in (
                (floats(5, 2), [0, 0, 2, 2, 3]),
                (ints(3), [1, 1, 2]),
                (ints(2), [1, 0]),
            )
        ),
        case("SegmentSum", data=floats(0, 2), segment_ids=NONE),
        case("UnsortedSegmentSum", data=floats(3), segment_ids=[0, 1], num_segments=2),
        case("UnsortedSegmentSum", data=floats(3), segment_ids=1, num_segments=2),
        case("Bincount", arr=ints(3, 4), size=8, weights=np.float32([])),
        case("Bincount", arr=[1, 1, 3], size=4, weights=floats(3)),
        case("Bincount", arr=[-1], size=4, weights=NONE),
        case("DenseBincount", input=ints(3, 5), size=7, weights=ints(3, 5)),
        case("DenseBincount", input=ints(9), size=7, weights=NONE, binary_output=True),
        case("Bucketize", input=[-5.0, 0, 0.1, 10, 11], boundaries=[0, 0.1, 10]),
        case("Bucketize", input=[1], boundaries=[2, 1]),
    ]
)


def test_large_sums_of_complex_numbers():
    x = np.random.default_rng(0).standard_normal((3, 384, 512), np.float32).view(np.complex64)
    for each, axis in [(x, 0), (x, 1), (x, -1), (x.reshape(-1, 2), 0), (x.reshape(-1), 0)]:
        for keep in (False, True):
            expected = each.sum(axis, np.complex128, keepdims=keep)
            found = tf.reduce_sum(each, axis, keep).numpy()
            assert found.shape == expected.shape
            assert np.abs(found - expected).max() < 2e-6 * np.sqrt(each.shape[axis])
