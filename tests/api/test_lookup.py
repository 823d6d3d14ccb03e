"""`tf.lookup` against TensorFlow, also through each other's files."""

import tempfile
from pathlib import Path

import pytest

import thinflow
from oracle import program_tests
from outcomes import assert_same, plain

KEYS = ["b", "zz", "a", "é"]


def pairs(tf, keys=("a", "b", "é"), values=(10, 20, 30), **options):
    return tf.lookup.KeyValueTensorInitializer(list(keys), list(values), **options)


def table(tf):
    return tf.lookup.StaticHashTable(pairs(tf), -1)


def from_file(tf, content, keys, *columns, **options):
    columns = columns or (tf.string, -2, tf.int64, -1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "words").write_bytes(content)
        initializer = tf.lookup.TextFileInitializer(f"{folder}/words", *columns, **options)
        made = tf.lookup.StaticHashTable(initializer, tf.zeros([], columns[2]))
    return made.lookup(tf.constant(keys, columns[0])), made.size()


def changing(tf, made):
    made.insert(tf.constant(["a", "b", "c"]), tf.constant([[1.0, 2], [3, 4], [5, 6]]))
    made.remove(tf.constant(["b", "absent"]))

    @tf.function
    def double():
        made.insert(tf.constant(["a"]), made[tf.constant(["c"])] * 2)

    double()
    return made.lookup(tf.constant([*KEYS, "c"])), made.size()


def dense_buckets(tf):
    made = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, 0, -2, 4)
    made.insert(tf.constant([5, 9, 2], tf.int64), tf.constant([1, 2, 3], tf.int64))
    return made.export()


def made_while_tracing(tf):
    return tf.function(lambda keys: table(tf).lookup(keys))(tf.constant(KEYS))


test_tables = program_tests(
    [
        lambda tf: [table(tf)[tf.constant(keys)] for keys in (KEYS, "a", [KEYS, KEYS])],
        lambda tf: [table(tf).size(), table(tf).key_dtype, table(tf).default_value],
        lambda tf: [sorted(part.numpy().tolist()) for part in table(tf).export()],
        lambda tf: table(tf).lookup(tf.ragged.constant([KEYS, []])),
        lambda tf: table(tf).lookup(tf.sparse.from_dense([KEYS, [""] * 4])),
        lambda tf: table(tf).lookup(tf.constant([1])),
        lambda tf: tf.lookup.StaticHashTable(pairs(tf, [1, 2], "xy"), "?")[tf.constant([2, 3])],
        lambda tf: tf.lookup.StaticHashTable(pairs(tf, "aa", [1, 2]), 0),
        lambda tf: tf.lookup.StaticHashTable(pairs(tf, "ab", [1]), 0),
        lambda tf: tf.data.Dataset.from_tensor_slices(KEYS).map(table(tf).lookup).batch(3),
        made_while_tracing,
        lambda tf: tf.lookup.StaticVocabularyTable(pairs(tf, value_dtype=tf.int64), 5)[
            tf.constant(KEYS)
        ],
        lambda tf: tf.lookup.StaticVocabularyTable(pairs(tf, value_dtype=tf.int64), 5).size(),
        lambda tf: tf.lookup.StaticVocabularyTable(
            pairs(tf, [7, 8, 9], key_dtype=tf.int64, value_dtype=tf.int64), 9
        )[tf.range(6, 12, dtype=tf.int64)],
        lambda tf: tf.lookup.StaticVocabularyTable(None, 5)[tf.ragged.constant([KEYS, []])],
        lambda tf: tf.lookup.StaticVocabularyTable(pairs(tf), 5),
        lambda tf: tf.lookup.StaticVocabularyTable(None, 0),
        lambda tf: from_file(tf, "a\r\nb\r\né".encode(), KEYS, value_index_offset=1),
        lambda tf: from_file(tf, b"a\nb\nzz\n", KEYS, vocab_size=2),
        lambda tf: from_file(tf, b"a\nb\n", KEYS, vocab_size=3),
        lambda tf: from_file(tf, b"a\n\nb\n", KEYS),
        lambda tf: from_file(tf, b"a\nb\n", [1, 2], tf.int64, -1, tf.string, -2),
        lambda tf: from_file(tf, b"1.5,a\n2,b\n", KEYS, tf.string, 1, tf.float32, 0, delimiter=","),
        lambda tf: from_file(tf, b"a\n", KEYS, tf.string, 0, tf.int64, 1),
        lambda tf: from_file(tf, b"a\n", KEYS, tf.string, -1, tf.int64, -1),
        lambda tf: changing(
            tf, tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1])
        ),
        lambda tf: changing(
            tf, tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, [0.0, -1], "", "$")
        ),
        lambda tf: tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0).lookup(
            tf.constant(KEYS), [1, 2, 3, 4]
        ),
        dense_buckets,
    ]
)


def test_a_vocabulary_with_a_byte_order_mark_reads_as_a_clean_one():
    marked, clean = (
        from_file(thinflow, mark + b"b\na\n", KEYS, value_index_offset=1)
        for mark in (b"\xef\xbb\xbf", b"")
    )
    assert_same(plain(marked), plain(clean))


def text_model(tf, folder):
    Path(folder, "words.txt").write_text("a\nb\n")
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    model = tf.Module()
    model.static = table(tf)
    model.vocabulary = tf.lookup.StaticVocabularyTable(words, 3)
    model.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    model.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, 0.0, "", "$", 8)

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.string)])
    def look(rows):
        flat = rows.values
        model.counts.insert(flat, model.counts[flat] + 1)
        model.dense.insert(flat, model.dense[flat] + 0.5)
        ids = model.vocabulary[rows]
        return model.static[rows], ids.to_sparse(), model.counts[flat], model.dense[flat]

    model.look = look
    return model


def use(tf, model):
    return plain(model.look(tf.ragged.constant([KEYS[:3], [], KEYS[3:]])))


@pytest.fixture(params=["ours to ours", "ours to theirs", "theirs to ours"])
def libraries(request):
    import tensorflow

    return [{"ours": thinflow, "theirs": tensorflow}[n] for n in request.param.split(" to ")]


def test_tables_and_composite_tensors_pass_through_a_saved_model(libraries, tmp_path):
    writer, reader = libraries
    model = text_model(writer, tmp_path)
    use(writer, model)
    writer.saved_model.save(model, str(tmp_path / "model"))
    (tmp_path / "words.txt").unlink()
    loaded = reader.saved_model.load(str(tmp_path / "model"))
    reader.saved_model.save(loaded, str(tmp_path / "again"))
    expected = use(writer, model)
    assert_same(use(reader, loaded), expected)
    assert_same(use(reader, reader.saved_model.load(str(tmp_path / "again"))), expected)


def test_mutable_tables_pass_through_a_checkpoint(libraries, tmp_path):
    writer, reader = libraries
    model, fresh = text_model(writer, tmp_path), text_model(reader, tmp_path)
    use(writer, model)
    path = writer.train.Checkpoint(model=model).write(str(tmp_path / "checkpoint"))
    reader.train.Checkpoint(model=fresh).read(path).assert_consumed()
    assert_same(use(reader, fresh), use(writer, model))
