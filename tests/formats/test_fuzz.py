"""Damaged and oversized files end in a `tf.errors` exception, promptly and in little memory.

Checksums are renewed after each change, since they would otherwise hide the parsers behind them.
`THINFLOW_FUZZ_ROUNDS` multiplies the number of cases.
"""

import contextlib
import io
import os
import random
import struct
import tracemalloc

import numpy as np
import pytest

import thinflow as tf
from thinflow.formats import bundle, protos, records, table, varint
from thinflow.formats.damage import checksum, masked
from thinflow.formats.tensors import array_from_proto
from thinflow.persistence import graph_import, model_files

ROUNDS = int(os.environ.get("THINFLOW_FUZZ_ROUNDS", "1"))
NUMBERS = [0, 1, 2, 3, 7, 9, 20, 21, 101, 255, 2**31 - 1, -1, -2, 2**40, 2**62]
MOST_MEMORY = 64 << 20


def fuzz(count, attempt):
    """Some attempts have to fail, and those only as TensorFlow's errors."""
    refused = 0
    for seed in range(count * ROUNDS):
        try:
            attempt(random.Random(seed))
        except tf.errors.OpError:
            refused += 1
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    assert refused > count // 20


@contextlib.contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_MEMORY
    finally:
        tracemalloc.stop()


def changed_bytes(content, draw):
    changed = bytearray(content)
    for _ in range(draw.randint(1, 3)):
        start = draw.randrange(len(changed) + 1)
        new = draw.choice([b"", draw.randbytes(1), varint.encode(abs(draw.choice(NUMBERS)))])
        changed[start : start + draw.choice([0, 1, 1, 1, 4, 1000])] = new
    return bytes(changed)


def places_in(message):
    """Each field that is set, at any depth, as its message, its descriptor and its value."""
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type is not None:
            if hasattr(value, "keys"):
                parts = [value[key] for key in sorted(value)]
            else:
                parts = [value] if hasattr(value, "ListFields") else value
            for part in parts:
                yield from places_in(part) if hasattr(part, "ListFields") else ()


def change_message(message, draw):
    places = list(places_in(message))
    owner, field, value = draw.choice(places)

    def other(present):
        if isinstance(present, str):
            return draw.choice([each for _, _, each in places if isinstance(each, str)] + [""])
        if isinstance(present, bytes):
            return changed_bytes(present, draw)
        return type(present)(draw.choice(NUMBERS))

    with contextlib.suppress(ValueError):  # The number is too large for the field.
        if isinstance(value, str | bytes | int | float):
            setattr(owner, field.name, other(value))
        elif hasattr(value, "ListFields") or draw.random() < 0.2:
            owner.ClearField(field.name)
        elif hasattr(value, "keys"):
            del value[draw.choice(sorted(value))]
        elif field.message_type is None and draw.random() < 0.7:
            index = draw.randrange(len(value))
            value[index] = other(value[index])
        else:
            del value[draw.randrange(len(value))]


def table_of(block, compression=0, repeats=1):
    """A table with one block of any bytes."""

    def sealed(content, kind=0):
        return (
            content + bytes([kind]) + struct.pack("<I", masked(checksum(content + bytes([kind]))))
        )

    data = sealed(block, compression)
    index = table._encode_block([(b"k", b"\0" + varint.encode(len(block)))] * repeats)
    handles = b"\0\0" + varint.encode(len(data)) + varint.encode(len(index))
    return data + sealed(index) + handles.ljust(40, b"\0") + table.MAGIC


def read_table(content):
    return list(table.read_table(io.BytesIO(content), "fuzzed"))


def test_tables():
    import cramjam

    entries = [(b"layer/%03d" % number, bytes(number)) for number in range(40)]
    block = table._encode_block(entries)
    packed = bytes(cramjam.snappy.compress_raw(block))
    assert read_table(table_of(block)) == read_table(table_of(packed, 1)) == entries
    with in_little_memory():
        fuzz(200, lambda draw: read_table(table_of(changed_bytes(block, draw))))
        fuzz(200, lambda draw: read_table(table_of(changed_bytes(packed, draw), 1)))
        fuzz(200, lambda draw: read_table(changed_bytes(table_of(block), draw)))


def test_a_table_cannot_multiply_its_content():
    long_key = b"\0" + varint.encode(50_000) + b"\0" + bytes(50_000)
    repeats = (varint.encode(50_000) + b"\0\0") * 20_000
    many_keys = table_of(long_key + repeats + struct.pack("<II", 0, 1))
    one_block_often = table_of(table._encode_block([(b"a", bytes(50_000))]), repeats=5_000)
    for content in (many_keys, one_block_often):
        with in_little_memory(), pytest.raises(tf.errors.DataLossError, match="fuzzed"):
            read_table(content)


def test_bundles(tmp_path):
    prefix, index = str(tmp_path / "c"), tmp_path / "c.index"
    rows = np.arange(12.0).reshape(4, 3)
    stored = [
        bundle.Stored("text", np.array([b"a", b"b" * 200], object), tf.string),
        bundle.Stored("whole", rows, tf.float64),
        bundle.Stored.of("split", rows[:1], tf.float64, "4 3 0,1:-"),
        bundle.Stored.of("split", rows[1:], tf.float64, "4 3 1,3:-"),
    ]
    bundle.write_bundle(prefix, stored)
    original = dict(read_table(index.read_bytes()))

    def attempt(draw):
        key = draw.choice(sorted(original))
        message = (protos.BundleEntryProto if key else protos.BundleHeaderProto).FromString(
            original[key]
        )
        change_message(message, draw)
        index.write_bytes(
            table.encode_table((original | {key: message.SerializeToString()}).items())
        )
        reader = tf.train.load_checkpoint(prefix)
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)

    with in_little_memory():
        fuzz(200, attempt)


def test_object_graphs_of_checkpoints(tmp_path):
    def state():
        return tf.train.Checkpoint(parts=[tf.Variable(1.0), {"a": tf.Variable(2.0)}])

    prefix, key = state().write(tmp_path / "c"), "_CHECKPOINTABLE_OBJECT_GRAPH"
    with bundle.BundleReader(prefix) as reader:
        tensors = {name: reader.read(name) for name in reader.names()}

    def attempt(draw):
        message = protos.TrackableObjectGraph.FromString(tensors[key][()])
        change_message(message, draw)
        changed = tensors | {key: np.array(message.SerializeToString(), object)}
        stored = [bundle.Stored(n, array, tf.as_dtype(array.dtype)) for n, array in changed.items()]
        bundle.write_bundle("ram://fuzzed/c", stored)
        state().read("ram://fuzzed/c").expect_partial()

    fuzz(60, attempt)
    tf.io.gfile.rmtree("ram://fuzzed")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records(tmp_path, compression):
    path, written = tmp_path / "data", [bytes(range(number)) for number in range(30)]
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in written:
            writer.write(record)
    original = path.read_bytes()

    def attempt(draw):
        path.write_bytes(changed_bytes(original, draw))
        assert set(records.read_records(path, compression)) <= set(written)

    with in_little_memory():
        fuzz(150, attempt)


def test_a_record_that_claims_to_be_huge(tmp_path):
    length = struct.pack("<Q", 2**60)
    (tmp_path / "data").write_bytes(length + struct.pack("<I", masked(checksum(length))) + b"short")
    with in_little_memory(), pytest.raises(tf.errors.DataLossError, match="record 0"):
        list(records.read_records(tmp_path / "data"))


def test_examples():
    example = protos.Example()
    example.features.feature["numbers"].int64_list.value.extend([1, -2, 2**50])
    example.features.feature["floats"].float_list.value.extend([0.5, 1.5])
    example.features.feature["text"].bytes_list.value.extend([b"one", b""])
    content = example.SerializeToString()
    wanted = {
        "numbers": tf.io.VarLenFeature(tf.int64),
        "floats": tf.io.FixedLenFeature([2], tf.float32),
        "text": tf.io.RaggedFeature(tf.string),
    }

    def attempt(draw):
        batch = [content] * draw.choice([0, 1, 40]) + [changed_bytes(content, draw)]
        tf.io.parse_example(tf.constant(batch), wanted)

    fuzz(300, attempt)


def test_saved_models(tmp_path):
    model = tf.Module()
    model.weights = [tf.Variable(np.ones((2, 2), np.float32))]

    def run(x):
        left, right = tf.split(x @ model.weights[0], 2, axis=1)
        return {"y": tf.cond(left[0, 0] > 0, lambda: left + 1, lambda: right)}

    model.run = tf.function(run, [tf.TensorSpec([None, 2], name="x")], autograph=False)
    tf.saved_model.save(
        model, tmp_path, options=tf.saved_model.SaveOptions(experimental_skip_saver=True)
    )
    original = model_files.read_saved_model(tmp_path)
    x = tf.ones([1, 2])

    def attempt(draw):
        changed = protos.SavedModel.FromString(original.SerializeToString())
        meta_graph = changed.meta_graphs[0]
        change_message(
            draw.choice([meta_graph.graph_def.library, meta_graph.object_graph_def]), draw
        )
        (tmp_path / "saved_model.pb").write_bytes(changed.SerializeToString())
        loaded = tf.saved_model.load(tmp_path)
        for signature in (
            getattr(loaded, "signatures", {}).values() if hasattr(loaded, "run") else ()
        ):
            parameters = signature.graph.parameters
            fits = [p.dtype == x.dtype and p.shape.is_compatible_with(x.shape) for p in parameters]
            if fits == [True]:
                signature.pack(signature.call_flat([x]))

    fuzz(120, attempt)


def chain_of_functions(length, calls_each):
    library = protos.FunctionDefLibrary()
    for number in range(length):
        function = library.function.add(signature={"name": f"f{number}"})
        for call in range(calls_each if number + 1 < length else 0):
            node = function.node_def.add(name=f"call{call}", op="PartitionedCall")
            node.attr["f"].func.name = f"f{number + 1}"
            node.attr["Tin"].list.SetInParent()
            node.attr["Tout"].list.SetInParent()
    return graph_import.Library(library)


def test_calls_may_be_nested_up_to_the_limit():
    assert len(chain_of_functions(graph_import.MAX_CALL_DEPTH, 1).graph("f0").nodes) == 1


@pytest.mark.parametrize(
    ("length", "calls_each"), [(graph_import.MAX_CALL_DEPTH + 1, 1), (5000, 1), (40, 2)]
)
def test_calls_that_go_too_deep_or_multiply_are_refused(length, calls_each):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="past the limits"):
        chain_of_functions(length, calls_each).graph("f0").nodes  # noqa: B018


def test_a_function_that_calls_itself_is_refused():
    library = chain_of_functions(2, 1)
    library.message.function[0].node_def[0].attr["f"].func.name = "f0"
    with pytest.raises(tf.errors.InvalidArgumentError, match="calls itself"):
        library.graph("f0").nodes  # noqa: B018


def test_a_node_with_too_many_outputs_is_not_built():
    library = protos.FunctionDefLibrary()
    signature = {"name": "f", "input_arg": [{"name": "x", "type": 1}]}
    function = library.function.add(signature=signature)
    function.node_def.add(name="parts", op="Unpack", input=["x"]).attr["num"].i = 2**31 - 1
    with in_little_memory():
        node = graph_import.Library(library).graph("f").nodes[-1]
    assert "num is not from 0 to" in node.op_def.problem


def test_a_short_constant_does_not_fill_the_memory():
    def constant(*sizes):
        shape = {"dim": [{"size": size} for size in sizes]}
        return protos.TensorProto(dtype=protos.DT_FLOAT, tensor_shape=shape, float_val=[7])

    with in_little_memory():
        assert array_from_proto(constant(20_000, 20_000))[-1, -1] == 7
        with pytest.raises(tf.errors.InvalidArgumentError, match="more than"):
            array_from_proto(constant(2**30, 2**30))
