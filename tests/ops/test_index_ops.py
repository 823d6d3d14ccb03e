"""Ops that gather, scatter and search, and those that round to a few bits."""

import functools

import numpy as np

import thinflow as tf
from op_table import bools, case, floats, ints, table_tests

WORDS = np.array([b"a", b"bc", b"", b"a", b"bc"], object)
nan = float("nan")

GATHERING = [
    case("GatherV2", params=floats(5, 3), indices=[[4, 0], [0, 2]], axis=0, gradient_order=2),
    case("GatherV2", params=floats(2, 4, 3), indices=[3, 3, 1], axis=-2),
    case("GatherV2", params=floats(2, 3), indices=2, axis=1),
    case("GatherV2", params=floats(2, 3, 4), indices=ints(2, 5, high=4), axis=2, batch_dims=1),
    case("GatherV2", params=floats(2, 3), indices=ints(2, 4, high=3), axis=1, batch_dims=-1),
    case("GatherV2", params=floats(3, 2), indices=ints(0), axis=0),
    case("GatherV2", params=WORDS, indices=np.int64(1), axis=0),
    case("GatherV2", params=floats(3), indices=[3], axis=0),
    case("GatherV2", params=floats(3), indices=[-1], axis=0),
    case("Gather", params=floats(4, 2), indices=[1, 1]),
    case("GatherNd", params=floats(3, 4, 2), indices=[[[2, 3]], [[0, 1]]]),
    case("GatherNd", params=floats(3, 2), indices=[[1], [1]]),
    case("GatherNd", params=floats(3, 2), indices=ints(2, 0), gradient_order=0),
    case("GatherNd", params=WORDS, indices=[1]),
    case("GatherNd", params=floats(3, 2), indices=[[1, 2]]),
    case("GatherNd", params=floats(3, 2), indices=[[1, 2], [1, 1]], bad_indices_policy="IGNORE"),
]

SCATTERING = [
    case("ScatterNd", indices=[[1], [3], [1]], updates=floats(3, 2), shape=[4, 2]),
    case("ScatterNd", indices=[[[0, 1]], [[2, 0]]], updates=ints(2, 1), shape=[3, 2]),
    case("ScatterNd", indices=[[4]], updates=floats(1), shape=[4]),
    case("ScatterNd", indices=[[1]], updates=floats(2), shape=[4]),
    case("ScatterNd", indices=[[4], [1]], updates=ints(2), shape=[4], bad_indices_policy="IGNORE"),
    case("TensorScatterUpdate", tensor=floats(3, 2), indices=[[2], [0]], updates=floats(2, 2)),
    case("TensorScatterUpdate", tensor=WORDS, indices=[[2]], updates=[b"new"]),
    *(
        case(name, tensor=floats(3, 2), indices=[[2, 1], [0, 0], [2, 1]], updates=floats(3))
        for name in ("TensorScatterAdd", "TensorScatterSub", "TensorScatterMin", "TensorScatterMax")
    ),
    case(
        "DynamicPartition",
        data=floats(2, 2, 3),
        partitions=[[2, 0], [0, 2]],
        num_partitions=3,
    ),
    case("DynamicPartition", data=floats(2), partitions=1, num_partitions=2),
    case("DynamicPartition", data=floats(2), partitions=[0, 2], num_partitions=2),
    case("DynamicStitch", indices=[2, [[0], [1]]], data=[floats(3), floats(2, 1, 3)], host_steps=1),
    case("DynamicStitch", indices=[[0, 1], [1]], data=[WORDS[:2], WORDS[3:4]]),
    case("ParallelDynamicStitch", indices=[[1], [0]], data=[floats(1), floats(1)], host_steps=1),
]

SORTED = np.float32([[0, 3, 3, 9, 10], [1, 2, 3, 4, 5]])
SEARCHING = [
    case("Where", input=bools(3, 4)),
    case("Where", input=np.float32([0, nan, -0.0, 2])),
    case("Unique", x=[4, 1, 4, 0, 1]),
    case("Unique", x=WORDS, out_idx="int64"),
    case("Unique", x=ints(0)),
    case("Unique", x=ints(2, 2)),
    case("UniqueWithCounts", x=[1.0, nan, 0.0, -0.0, nan, 1.0]),
    case("UniqueV2", x=[[1, 2, 1], [3, 4, 3]], axis=[1], host_steps=1),
    case("UniqueWithCountsV2", x=[[1, 2], [0, 4], [1, 2]], axis=[0]),
    case("ListDiff", x=[1, 2, 3, 2], y=[3, 7]),
    case("LowerBound", sorted_inputs=SORTED, values=[[3.0, -1.0, nan], [5.0, 6.0, 2.5]]),
    case("UpperBound", sorted_inputs=SORTED, values=[[3.0, -1.0, nan], [5.0, 6.0, 2.5]]),
    case("UpperBound", sorted_inputs=ints(1, 0), values=[[1]], out_type="int64"),
    case("LowerBound", sorted_inputs=SORTED, values=floats(1, 2)),
    case("HistogramFixedWidth", values=floats(4, 9), value_range=[-1.0, 1.5], nbins=5),
    case("HistogramFixedWidth", values=[1, 2], value_range=[3, 3], nbins=2),
    case("UnravelIndex", indices=[2, 5, 7], dims=[3, 3]),
    case("UnravelIndex", indices=9, dims=[3, 3]),
]

RANGES = {"min": np.float32([-1, 0.1, -3]), "max": np.float32([0.7, 1, -0.5])}
QUANTIZATION = [
    case("FakeQuantWithMinMaxArgs", inputs=floats(4, 5), min=-1.1, max=0.9, num_bits=4),
    case("FakeQuantWithMinMaxArgs", inputs=floats(2), min=1.0, max=0.5),
    case("FakeQuantWithMinMaxVars", inputs=floats(4, 5), min=-0.3, max=1.2, narrow_range=True),
    case("FakeQuantWithMinMaxVars", inputs=floats(3), min=0.0, max=0.0),
    case("FakeQuantWithMinMaxVars", inputs=floats(3), min=0.0, max=1.0, num_bits=17),
    case("FakeQuantWithMinMaxVarsPerChannel", inputs=floats(2, 4, 3), num_bits=3, **RANGES),
    case("QuantizeAndDequantizeV2", input=floats(3, 4), input_min=0.0, input_max=0.0, num_bits=4),
    case(
        "QuantizeAndDequantizeV4",
        input=floats(3, 4),
        input_min=-1.0,
        input_max=0.8,
        range_given=True,
        narrow_range=True,
        round_mode="HALF_UP",
    ),
]

test_gathering = table_tests(GATHERING)
test_scattering = table_tests(SCATTERING)
test_searching = table_tests(SEARCHING)
test_quantization = table_tests(QUANTIZATION)


def test_a_range_for_each_slice_quantizes_as_each_would_alone():
    """TensorFlow documents ranges along an axis, but its CPU kernel refuses them."""
    values, low, high = floats(3, 4), np.float32([0, -1, -2]), np.float32([1, 2, 0.5])
    round_trip = functools.partial(tf.quantization.quantize_and_dequantize_v2, range_given=True)
    alone = [round_trip(*each) for each in zip(values, low, high, strict=True)]
    np.testing.assert_array_equal(round_trip(values, low, high, axis=0), alone)
