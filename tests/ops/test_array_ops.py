"""Ops that make, reshape, slice, join and pad tensors."""

import numpy as np

from op_table import bools, case, floats, ints, table_tests

WORDS = np.array([[b"a", b"bc", b""], [b"d", b"e", b"fgh"]], object)
i64 = np.int64


def strided(begin, end, strides, *, input=None, **masks):
    input = floats(4, 5, 3) if input is None else input
    return case("StridedSlice", input=input, begin=begin, end=end, strides=strides, **masks)


CREATION = [
    case("Fill", dims=[2, 3], value=1.5),
    case("Fill", dims=i64([0, 2]), value=True),
    case("Fill", dims=[2], value=b"x"),
    case("Fill", dims=[-1], value=1),
    case("Empty", shape=[2, 3], dtype="int32", init=True),
    case("ZerosLike", x=floats(2, 3)),
    case("ZerosLike", x=WORDS),
    case("OnesLike", x=bools(3)),
    case("Range", start=3, limit=18, delta=4),
    case("Range", start=i64(5), limit=i64(-3), delta=i64(-3)),
    case("Range", start=0.0, limit=1.0, delta=0.3),
    case("Range", start=2, limit=2, delta=1),
    case("Range", start=3, limit=1, delta=1),
    case("Range", start=0, limit=1, delta=0),
    case("LinSpace", start=1.0, stop=2.0, num=5),
    case("OneHot", indices=[[0, 2], [-1, 7]], depth=3, on_value=2.0, off_value=-1.0),
    case("OneHot", indices=ints(2, 3, dtype="uint8"), depth=9, on_value=1, off_value=0, axis=1),
    case("OneHot", indices=1, depth=2, on_value=b"y", off_value=b"n", axis=0),
]

SHAPES = [
    case("Shape", input=floats(2, 0, 3), out_type="int64"),
    case("ShapeN", input=[floats(2), floats(3, 1)]),
    case("Size", input=WORDS),
    case("Rank", input=ints(2, 3)),
    case("Reshape", tensor=floats(2, 6), shape=[3, -1, 2], gradient_order=2),
    case("Reshape", tensor=floats(0, 4), shape=[-1, 2]),
    case("Reshape", tensor=WORDS, shape=i64([-1])),
    case("Reshape", tensor=floats(2, 3), shape=[4, -1]),
    case("Reshape", tensor=floats(2, 3), shape=[-1, -1]),
    case("ExpandDims", input=floats(2, 3), dim=-1),
    case("ExpandDims", input=floats(2), dim=3),
    case("Squeeze", input=floats(1, 2, 1)),
    case("Squeeze", input=floats(1, 2, 1), squeeze_dims=[-1]),
    case("Squeeze", input=floats(1, 2), squeeze_dims=[1]),
    case("Transpose", x=floats(2, 3, 4), perm=[2, 0, 1]),
    case("Transpose", x=WORDS, perm=i64([1, 0])),
    case("Transpose", x=floats(2, 3), perm=[0, 0]),
    case("ConjugateTranspose", x=floats(2, 3, dtype="complex64"), perm=[1, 0]),
    case("InvertPermutation", x=[2, 0, 1]),
    case("InvertPermutation", x=[2, 0, 0]),
    case("BroadcastTo", input=floats(3, 1), shape=[2, 3, 4]),
    case("BroadcastTo", input=floats(3), shape=[2, 4]),
    case("BroadcastArgs", s0=[2, 1, 3], s1=[4, 1]),
    case("BroadcastArgs", s0=[2], s1=[3]),
    case("Tile", input=floats(2, 3), multiples=[2, 3]),
    case("Tile", input=WORDS, multiples=[0, 2]),
    case("Tile", input=floats(2), multiples=[1, 2]),
    case("Bitcast", input=ints(2, 3), type="uint32"),
    case("Bitcast", input=ints(3), type="uint8"),
    case("Bitcast", input=np.float64([-1.5, 3e9]), type="int16", gradient_order=0),
    case("Bitcast", input=np.int8([[-1, 2, -3, 65], [0, 0, -128, 63]]), type="float32"),
    case("Bitcast", input=ints(3, 2, dtype="int16"), type="int32"),
    case("EnsureShape", input=floats(2, 3), shape=[None, 3]),
    case("EnsureShape", input=floats(2, 3), shape=[3, None]),
]

SLICING = [
    strided([1, 0], [3, 5], [1, 2], gradient_order=2),
    strided([-1, 4], [0, -9], [-2, -1]),
    strided([0, -1], [0, 0], [1, 1], ellipsis_mask=1, shrink_axis_mask=2),
    strided([0, 2, 0], [0, 0, 0], [1, 1, -1], new_axis_mask=1, end_mask=6, begin_mask=4),
    strided([3], [1], [1]),
    strided([4], [5], [1], shrink_axis_mask=1),
    strided([0], [2], [0]),
    strided(i64([1, 1]), i64([2, 9]), i64([1, 1]), input=WORDS, shrink_axis_mask=1),
    case("StridedSliceGrad", shape=[7], begin=[5], end=[0], strides=[-2], dy=floats(3)),
    case(
        "TensorStridedSliceUpdate",
        input=floats(5, 4),
        begin=[0, 3],
        end=[5, 0],
        strides=[2, -2],
        value=floats(3, 2),
    ),
    case("Slice", input=floats(4, 5), begin=[1, 2], size=[2, -1], gradient_order=2),
    case("Slice", input=floats(4, 5), begin=[4, 0], size=[0, 5]),
    case("Slice", input=floats(4), begin=[3], size=[2]),
]

JOINING = [
    case("ConcatV2", values=[floats(2, 3), floats(2, 0), floats(2, 1)], axis=-1),
    case("ConcatV2", values=[WORDS, WORDS], axis=i64(0)),
    case("ConcatV2", values=[floats(2, 3), floats(3, 2)], axis=0),
    case("Concat", concat_dim=1, values=[floats(2, 3), floats(2, 1)]),
    case("ConcatOffset", concat_dim=1, shape=[[2, 3], [2, 4]]),
    case("Pack", values=[floats(2, 3), floats(2, 3)], axis=-2),
    case("Pack", values=[b"a", b"b"]),
    case("Pack", values=[floats(2), floats(3)]),
    case("Unpack", value=floats(2, 3), num=3, axis=1),
    case("Unpack", value=WORDS[0], num=3),
    case("Unpack", value=floats(2, 3), num=3),
    case("Split", split_dim=-1, value=floats(2, 6), num_split=3),
    case("Split", split_dim=0, value=floats(5), num_split=2),
    case("SplitV", value=floats(6, 2), size_splits=[1, -1, 0], split_dim=0, num_split=3),
    case("SplitV", value=floats(6), size_splits=[1, 2], split_dim=0, num_split=2),
]

PADDING = [
    case("Pad", input=floats(2, 3), paddings=[[1, 0], [2, 3]], gradient_order=2),
    case("Pad", input=floats(0, 2), paddings=i64([[1, 1], [0, 0]])),
    case("Pad", input=WORDS, paddings=[[0, 1], [1, 0]]),
    case("Pad", input=floats(2), paddings=[[-1, 0]]),
    case("PadV2", input=floats(2, 3), paddings=[[0, 1], [1, 1]], constant_values=-1.0),
    case(
        "MirrorPad", input=floats(3, 4), paddings=[[2, 1], [0, 3]], mode="REFLECT", gradient_order=2
    ),
    case("MirrorPad", input=floats(2, 3), paddings=[[2, 2], [1, 0]], mode="SYMMETRIC"),
    case("MirrorPad", input=floats(2), paddings=[[2, 0]], mode="REFLECT"),
    case("ReverseV2", tensor=floats(2, 3, 4), axis=[0, -1]),
    case("ReverseV2", tensor=WORDS, axis=[1]),
    case("ReverseV2", tensor=floats(2, 3), axis=[1, -1]),
    case("Reverse", tensor=floats(2, 3), dims=[False, True]),
    case("ReverseSequence", input=floats(3, 4, 2), seq_lengths=[4, 0, 3], seq_dim=1),
    case("ReverseSequence", input=floats(3, 2, 2), seq_lengths=[3, 2], seq_dim=0, batch_dim=2),
    case("ReverseSequence", input=floats(1, 2), seq_lengths=[3], seq_dim=1),
    case("Roll", input=floats(3, 4), shift=[1, -6, 1], axis=[0, -1, 0]),
    case("Roll", input=WORDS, shift=2, axis=1),
    case("Roll", input=floats(0, 2), shift=1, axis=0),
    case("Roll", input=floats(2), shift=1, axis=1),
]

BLOCKS = [
    case("SpaceToBatchND", input=floats(2, 5, 4, 3), block_shape=[3, 2], paddings=[[1, 0], [0, 2]]),
    case("SpaceToBatchND", input=floats(1, 5), block_shape=[2], paddings=[[0, 0]]),
    case("BatchToSpaceND", input=floats(12, 2, 3, 2), block_shape=[2, 3], crops=[[1, 0], [0, 2]]),
    case("BatchToSpaceND", input=floats(3, 2), block_shape=[2], crops=[[0, 0]]),
    case("SpaceToBatch", input=floats(1, 3, 4, 2), paddings=[[0, 1], [0, 0]], block_size=2),
    case("BatchToSpace", input=floats(4, 2, 2, 1), crops=[[0, 1], [0, 0]], block_size=2),
    case("SpaceToDepth", input=floats(2, 4, 6, 3), block_size=2),
    case("SpaceToDepth", input=floats(1, 3, 2, 1), block_size=2),
    case("DepthToSpace", input=floats(2, 2, 3, 18), block_size=3),
]

test_creation = table_tests(CREATION)
test_shapes = table_tests(SHAPES)
test_slicing = table_tests(SLICING)
test_joining = table_tests(JOINING)
test_padding = table_tests(PADDING)
test_blocks = table_tests(BLOCKS)
