"""Ops of strings, records, sparse and ragged tensors, as model files use them."""

import numpy as np

from op_table import case, floats, table_tests

TEXTS = np.array([b"a b,c", b"", b" d"], object)
# Two Examples: {"x": [1.5], "n": [3, 4]} and {"x": [2.0]}.
X = b"\n\r\n\x01x\x12\x08\x12\x06\n\x04"
RECORDS = np.array(
    [
        b"\n\x1c" + X + b"\0\0\xc0?\n\x0b\n\x01n\x12\x06\x1a\x04\n\x02\x03\x04",
        b"\n\x0f" + X + b"\0\0\0@",
    ],
    object,
)
SEQUENCE = RECORDS[0] + b"\x12\x0e\n\x0c\n\x01s\x12\x07\n\x05\x1a\x03\n\x01\x07"
NONE = np.array([], object)
INDICES, SHAPE = np.int64([[0, 1], [0, 3], [2, 0]]), np.int64([4, 5])
SPLITS = np.int64([0, 2, 2, 3])
DENSE = {"dense_defaults": [np.float32([])], "dense_shapes": [[]], "sparse_types": ["int64"]}
LISTS = {
    "context_dense_shapes": [[]],
    "feature_list_dense_types": ["int64"],
    "feature_list_dense_shapes": [[1]],
    "context_dense_defaults": [np.float32([])],
}


def entries(prefix="", shape="shape"):
    return {f"{prefix}indices": INDICES, f"{prefix}values": floats(3), prefix + shape: SHAPE}


test_ops = table_tests(
    [
        case("StringSplit", input=TEXTS, delimiter=" ,"),
        case("StringSplit", input=TEXTS, delimiter=" ", skip_empty=False),
        case("StringSplitV2", input=TEXTS, sep=""),
        case("ReduceJoin", inputs=TEXTS[None], reduction_indices=[1], separator="-"),
        case("StringJoin", inputs=[TEXTS, "!"]),
        case("Substr", input=TEXTS, pos=0, len=2),
        case("AsString", input=floats(2, 2), precision=2),
        case("StringToHashBucketFast", input=TEXTS, num_buckets=7),
        case("UnicodeDecodeWithOffsets", input=TEXTS, input_encoding="UTF-8", Tsplits="int32"),
        case("DecodePaddedRaw", input_bytes=TEXTS, fixed_length=4, out_type="int16"),
        case(
            "ParseExample",
            serialized=RECORDS,
            names=NONE,
            sparse_keys=["n"],
            dense_keys=["x"],
            **DENSE,
        ),
        case(
            "ParseSingleExample",
            serialized=RECORDS[0],
            num_sparse=1,
            sparse_keys=["n"],
            dense_keys=["x"],
            **DENSE,
        ),
        case(
            "ParseSequenceExample",
            serialized=[SEQUENCE],
            debug_name=NONE,
            feature_list_dense_missing_assumed_empty=[],
            context_sparse_keys=[],
            context_dense_keys=["x"],
            feature_list_sparse_keys=[],
            feature_list_dense_keys=["s"],
            Ncontext_dense=1,
            Nfeature_list_dense=1,
            **LISTS,
        ),
        case(
            "ParseSingleSequenceExample",
            serialized=SEQUENCE,
            debug_name="",
            feature_list_dense_missing_assumed_empty=NONE,
            context_sparse_keys=[],
            context_dense_keys=["x"],
            feature_list_sparse_keys=[],
            feature_list_dense_keys=["s"],
            **LISTS,
        ),
        case(
            "SparseToDense",
            sparse_indices=INDICES,
            output_shape=SHAPE,
            sparse_values=floats(3),
            default_value=floats(),
        ),
        case(
            "SparseToDense",
            sparse_indices=[1, 3],
            output_shape=[5],
            sparse_values=7,
            default_value=0,
        ),
        case("SparseReshape", input_indices=INDICES, input_shape=SHAPE, new_shape=[2, -1, 2]),
        case("SparseReorder", **entries("input_") | {"input_indices": INDICES[::-1]}),
        case("SparseFillEmptyRows", **entries(shape="dense_shape"), default_value=floats()),
        case("SparseSlice", **entries(), start=[0, 1], size=[2, 9]),
        case("SparseSplit", split_dim=1, **entries(), num_split=2, gradient_order=0),
        case("SparseReduceSum", **entries("input_"), reduction_axes=[0], keep_dims=True),
        case("SparseSoftmax", **entries("sp_")),
        case("SparseDenseCwiseMul", **entries("sp_"), dense=floats(4, 1)),
        case("SparseTensorDenseAdd", **entries("a_"), b=floats(4, 5)),
        case("SparseTensorDenseMatMul", **entries("a_"), b=floats(5, 2), gradient_order=2),
        case(
            "SparseTensorDenseMatMul",
            **entries("a_"),
            b=floats(2, 4),
            adjoint_a=True,
            adjoint_b=True,
        ),
        case("SparseSegmentSum", data=floats(4, 2), indices=[3, 0, 3], segment_ids=[0, 2, 2]),
        case(
            "SparseSegmentMeanWithNumSegments",
            data=floats(4, 2),
            indices=[3, 0, 3],
            segment_ids=[0, 2, 2],
            num_segments=5,
        ),
        case("SparseSegmentSqrtN", data=floats(4), indices=[3, 0], segment_ids=[1, 1]),
        case(
            "SparseCrossHashed",
            indices=[INDICES],
            values=[TEXTS],
            shapes=[SHAPE],
            dense_inputs=[np.int64([[1]] * 4)],
            num_buckets=99,
            strong_hash=False,
            salt=np.int64([3, 4]),
        ),
        case("RaggedRange", starts=[0, 5], limits=3, deltas=[2, -1]),
        case(
            "RaggedGather",
            params_nested_splits=[SPLITS],
            params_dense_values=floats(3, 2),
            indices=[2, 0, 0],
            OUTPUT_RAGGED_RANK=1,
        ),
        case("RaggedTensorToSparse", rt_nested_splits=[SPLITS], rt_dense_values=floats(3, 2)),
        case(
            "RaggedTensorToTensor",
            shape=np.int64([4, 1]),
            values=floats(3),
            default_value=floats(),
            row_partition_tensors=[SPLITS],
            row_partition_types=["ROW_SPLITS"],
        ),
        case(
            "RaggedTensorToTensor",
            shape=np.int64(-1),
            values=[1, 2, 3],
            default_value=9,
            row_partition_tensors=[np.int64(4), np.int64([0, 0, 2])],
            row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
        ),
        case(
            "RaggedFillEmptyRows",
            value_rowids=np.int64([0, 0, 2]),
            values=floats(3),
            nrows=4,
            default_value=floats(),
        ),
        case("RaggedBincount", splits=SPLITS, values=[1, 1, 5], size=3, weights=np.int32([])),
    ]
)
