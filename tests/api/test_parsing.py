"""The parsers and codecs of `tf.io` against TensorFlow."""

import gzip
import zlib

import numpy as np
import pytest

import thinflow
from oracle import floats, program_tests


def feature(tf, values):
    train = tf.train
    if values and isinstance(values[0], bytes):
        return train.Feature(bytes_list=train.BytesList(value=values))
    if values and isinstance(values[0], float):
        return train.Feature(float_list=train.FloatList(value=values))
    return train.Feature(int64_list=train.Int64List(value=values))


def features(tf, row):
    return tf.train.Features(feature={key: feature(tf, values) for key, values in row.items()})


def example(tf, row):
    return tf.train.Example(features=features(tf, row)).SerializeToString(deterministic=True)


def sequence(tf, context, lists):
    message = tf.train.SequenceExample(context=features(tf, context))
    for key, steps in lists.items():
        message.feature_lists.feature_list[key].feature.extend(feature(tf, s) for s in steps)
    return message.SerializeToString()


ROWS = [
    {"id": [1], "x": [0.5, 1.5], "tags": [b"a", b"", b"\xff"], "at": [4, 0, 2], "n": [-1, 2**40]},
    {"id": [300], "tags": [b"b"], "at": [1], "n": []},
    {"id": [-5], "x": [2.0, 3.0], "other": [1.0]},
]
NESTED = [
    {
        "v": [1, 2, 3, 4],
        "splits": [0, 1, 1, 4],
        "lengths": [1, 0, 3],
        "starts": [0, 1, 1],
        "limits": [1, 1, 4],
        "ids": [0, 2, 2, 2],
        "outer": [2, 1],
    },
    {
        "v": [5, 6],
        "splits": [0, 2],
        "lengths": [2],
        "starts": [0],
        "limits": [2],
        "ids": [0, 0],
        "outer": [0, 1],
    },
]
SEQUENCES = [
    (
        {"id": [1], "tags": [b"a", b"b"]},
        {"x": [[1.0, 2.0], [3.0, 4.0]], "v": [[1, 2, 3], [], [4]], "lengths": [[1, 2], [], [1]]},
    ),
    ({"id": [2]}, {"x": [[5.0, 6.0]], "w": [[b"a"], [b"b", b"c"]]}),
]


def every_kind(tf):
    io = tf.io
    return {
        "id": io.FixedLenFeature([], tf.int64),
        "x": io.FixedLenFeature([2, 1], tf.float32, [[7.0], [8.0]]),
        "absent": io.FixedLenFeature((), tf.string, "none"),
        "n": io.FixedLenSequenceFeature([], tf.int64, True, -9),
        "tags": io.VarLenFeature(tf.string),
        "placed": io.SparseFeature("at", "tags", tf.string, 6),
        "ragged": io.RaggedFeature(tf.float32, "other"),
    }


def partitioned(tf):
    ragged = tf.io.RaggedFeature
    kinds = {
        "a": [ragged.RowSplits("splits")],
        "b": [ragged.RowLengths("lengths")],
        "c": [ragged.RowStarts("starts")],
        "d": [ragged.RowLimits("limits")],
        "e": [ragged.ValueRowIds("ids")],
        "f": [ragged.UniformRowLength(2)],
        "g": [ragged.RowLengths("outer"), ragged.RowSplits("splits")],
    }
    return {key: ragged(tf.int64, "v", kind, validate=True) for key, kind in kinds.items()}


def of_sequences(tf):
    io = tf.io
    context = {"id": io.FixedLenFeature([], tf.int64), "tags": io.RaggedFeature(tf.string)}
    return context, {
        "x": io.FixedLenSequenceFeature([2], tf.float32),
        "absent": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "w": io.VarLenFeature(tf.string),
        "ragged": io.RaggedFeature(tf.int64, "v"),
        "nested": io.RaggedFeature(tf.int64, "v", [io.RaggedFeature.RowLengths("lengths")]),
    }


def batch(tf, rows=ROWS):
    return [example(tf, row) for row in rows]


def one(tf, key, description):
    return tf.io.parse_example(batch(tf), {key: description})


def large_batch(tf):
    """Records that mostly share a few layouts, which are read as matrices, among some others."""
    random = np.random.default_rng(0)
    rows = [
        {"id": [int(random.choice([1, 100, 200, 70000, -3]))], "x": random.random(2).tolist()}
        | {"tags": [random.bytes(2)] * int(random.integers(1, 3))}
        | ({"n": random.integers(0, 300, 3).tolist()} if index % 4 else {})
        for index in range(600)
    ]
    wanted = {key: kind for key, kind in every_kind(tf).items() if key != "placed"}
    return tf.io.parse_example(batch(tf, rows), wanted)


def static_shapes(tf):
    parse = tf.function(lambda records: tf.io.parse_example(records, every_kind(tf)))
    concrete = parse.get_concrete_function(tf.TensorSpec([None], tf.string))
    shapes = {key: value.shape for key, value in concrete.structured_outputs.items()}
    return concrete(tf.constant(batch(tf))), shapes["x"], shapes["n"], shapes["tags"]


test_examples = program_tests(
    [
        lambda tf: tf.io.parse_example(batch(tf), every_kind(tf)),
        lambda tf: [tf.io.parse_single_example(record, every_kind(tf)) for record in batch(tf)],
        lambda tf: tf.io.parse_example(batch(tf)[0], every_kind(tf)),
        lambda tf: tf.io.parse_example(tf.zeros([0], tf.string), every_kind(tf)),
        lambda tf: tf.io.parse_example(batch(tf, NESTED), partitioned(tf)),
        lambda tf: tf.io.parse_single_example(batch(tf, NESTED)[0], partitioned(tf)),
        lambda tf: tf.io.parse_single_example(b"".join(batch(tf)[:2]), every_kind(tf)),
        lambda tf: (
            tf.data.Dataset.from_tensor_slices(batch(tf))
            .map(
                lambda r: tf.io.parse_single_example(
                    r, {"x": every_kind(tf)["x"], "tags": every_kind(tf)["tags"]}
                )
            )
            .batch(2)
        ),
        large_batch,
        static_shapes,
        lambda tf: one(tf, "x", tf.io.FixedLenFeature([2], tf.float32)),
        lambda tf: one(tf, "id", tf.io.FixedLenFeature([2], tf.int64)),
        lambda tf: one(tf, "id", tf.io.FixedLenFeature([], tf.float32)),
        lambda tf: one(tf, "id", tf.io.FixedLenFeature([None], tf.int64)),
        lambda tf: one(tf, "id", tf.io.FixedLenFeature([], tf.int32)),
        lambda tf: one(tf, "id", tf.io.FixedLenSequenceFeature([], tf.int64)),
        lambda tf: one(tf, "at", tf.io.FixedLenSequenceFeature([2], tf.int64, True)),
        lambda tf: one(tf, "id", tf.int64),
        lambda tf: tf.io.parse_example(batch(tf), {}),
        lambda tf: tf.io.parse_example([b"\x0a\x7fnot a record"], every_kind(tf)),
        lambda tf: tf.io.parse_single_example(batch(tf), every_kind(tf)),
        lambda tf: tf.io.parse_sequence_example(
            [sequence(tf, *s) for s in SEQUENCES], *of_sequences(tf)
        ),
        lambda tf: tf.io.parse_single_sequence_example(
            sequence(tf, *SEQUENCES[0]), *of_sequences(tf)
        ),
        lambda tf: tf.io.parse_single_sequence_example(b"", None, {"x": of_sequences(tf)[1]["x"]}),
        lambda tf: tf.io.parse_example(
            tf.io.decode_json_example(
                ['{"features": {"feature": {"id": {"int64List": {"value": ["4"]}}}}}']
            ),
            every_kind(tf),
        ),
    ]
)

CSV = ['1,2.5,"a,""b""",x', ",,,", ' 7 ,1e3,é,""']

test_codecs = program_tests(
    [
        lambda tf: tf.io.decode_csv(CSV, [[-1], [0.5], "none", ""]),
        lambda tf: tf.io.decode_csv(CSV[0], [np.int64(0), tf.constant([], tf.float64), "", ""]),
        lambda tf: tf.io.decode_csv(CSV, [0.0, ""], select_cols=[1, 3]),
        lambda tf: tf.io.decode_csv([['NA;"q'], ["2;NA"]], [9, "-"], ";", False, "NA"),
        lambda tf: tf.io.decode_csv("1,2", tf.zeros([2, 1])),
        lambda tf: tf.io.decode_csv(CSV, [tf.constant([], tf.int32), 0.0, "", ""]),
        lambda tf: tf.io.decode_csv(CSV, [0, 0, "", ""]),
        lambda tf: tf.io.decode_csv(CSV, [0, 0.0]),
        lambda tf: tf.io.decode_csv('a"b,c', ["", ""]),
        lambda tf: tf.io.decode_csv(CSV, [0, 0], select_cols=[1, 0]),
        lambda tf: [
            tf.io.decode_raw([b"abcd", b"\0\1\2\3"], t)
            for t in (tf.uint8, tf.int16, tf.half, tf.float32)
        ],
        lambda tf: tf.io.decode_raw(b"abcdefgh", tf.int32, little_endian=False),
        lambda tf: tf.io.decode_raw([b"a", b"abcdef"], tf.int16, fixed_length=4),
        lambda tf: tf.io.decode_raw([b"a", b"ab"], tf.uint8),
        lambda tf: tf.io.decode_raw(b"abc", tf.int16),
        lambda tf: [tf.io.encode_base64([b"\xfb\xff", b"", b"abcd"], pad) for pad in (False, True)],
        lambda tf: tf.io.decode_base64(["-_8", "YWJjZA==", ""]),
        lambda tf: tf.io.decode_base64("a+b/"),
        lambda tf: tf.io.decode_compressed([zlib.compress(b"abc")], "ZLIB"),
        lambda tf: tf.io.decode_compressed(gzip.compress(b"abc"), "GZIP"),
        lambda tf: [
            tf.io.serialize_tensor(x) for x in (floats(2, 3), 7, ["a", ""], True, np.zeros((0, 2)))
        ],
        lambda tf: tf.io.parse_tensor(tf.io.serialize_tensor(floats(2, 3)), tf.float32),
        lambda tf: tf.io.parse_tensor(tf.io.serialize_tensor([1]), tf.float32),
        lambda tf: tf.io.parse_tensor(b"\xff", tf.float32),
        lambda tf: list(
            tf.io.decode_proto(
                [b"\x0d\0\0\x80?\x0d\0\0\0@", b""], "tensorflow.FloatList", ["value"], [tf.float32]
            )
        ),
        lambda tf: list(
            tf.io.decode_proto(
                "tag: 'a' simple_value: 2",
                "tensorflow.Summary.Value",
                ["tag", "simple_value", "image"],
                [tf.string, tf.float32, tf.string],
                message_format="text",
            )
        ),
        lambda tf: tf.io.encode_proto(
            [[1, 1], [1, 0]],
            [[["a"], ["b"]], [[2.0], [0.0]]],
            ["tag", "simple_value"],
            "tensorflow.Summary.Value",
        ),
        lambda tf: tf.io.decode_proto(b"", "no.Such", ["value"], [tf.float32]),
    ]
)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("\ufeff1,2", "byte-order mark"), ("1;2", "2 fields but have 1"), ("1,x", "Field 1: 'x'")],
)
def test_a_bad_line_of_csv_names_its_cause(line, cause):
    with pytest.raises(thinflow.errors.InvalidArgumentError, match=cause):
        thinflow.io.decode_csv(line, [0, 0])


def test_a_line_of_csv_that_ends_in_a_line_break_reads_as_a_clean_one():
    columns = thinflow.io.decode_csv(["1,\r", '2,"a"\r\n'], [0, "none"])
    assert [column.numpy().tolist() for column in columns] == [[1, 2], [b"none", b"a"]]
