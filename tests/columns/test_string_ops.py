"""Ops on many strings, which run as native loops, give TensorFlow's results."""

import numpy as np

from oracle import program_tests

_draw = np.random.default_rng(0)


def _texts(count, most, alphabet):
    sizes = _draw.integers(most, size=count)
    return np.array([b"".join(_draw.choice(np.array(alphabet, object), n)) for n in sizes], object)


LETTERS = [each.encode() for each in "aabBZéΣ語😀,,-1  \t\n"]
TEXTS = _texts(60, 14, LETTERS)
WORDS = _texts(240, 4, [b"a", b"b", b"long part"])
BYTES = np.array([_draw.bytes(size) for size in range(200)], object)
BROKEN = _texts(90, 6, [bytes([byte]) for byte in b"a\x80\xa0\xbf\xc2\xe0\xed\xf0\xf4\x90\xff"])
INTEGERS = np.concatenate([_draw.integers(-(10**n), 10**n, 3) for n in range(19)])
FLOATS = np.concatenate(
    [_draw.normal(size=40) * 10.0 ** _draw.integers(-9, 9, 40), [0.5, 2.5, -0.0]]
)
SPLITS = np.concatenate([[0, 0, 1], np.sort(_draw.integers(1, 240, 40)), [240]])


def column(tf, texts=TEXTS):
    """Joining leaves the strings in a column."""
    return tf.strings.join([texts, ""])


def words(tf):
    return tf.RaggedTensor.from_row_splits(column(tf, WORDS), SPLITS)


def static_table(tf):
    keys = tf.unique(column(tf, WORDS[:50])).y
    ids = tf.range(tf.size(keys, tf.int64))
    initializer = tf.lookup.KeyValueTensorInitializer(keys, ids)
    table = tf.lookup.StaticVocabularyTable(initializer, 5)
    inverse = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids, keys), "?")
    found = table.lookup(column(tf, WORDS))
    return found, inverse.lookup(found), table.lookup(tf.constant("a")), table.size()


def mutable_tables(tf):
    results = []
    for keys in (np.unique(BYTES)[2:], np.arange(1, 700) << 40):
        keys, kind = tf.constant(keys), tf.as_dtype(keys.dtype)
        reserved = ("", "x") if kind == tf.string else (0, -1)
        for table in (
            tf.lookup.experimental.MutableHashTable(kind, tf.int64, -1),
            tf.lookup.experimental.DenseHashTable(kind, tf.int64, -1, *reserved),
        ):
            values = tf.range(tf.size(keys, tf.int64))
            table.insert(keys[:3], values[:3])
            table.insert(keys[2:], -values[2:])
            table.remove(keys[::3])
            table.insert(keys[:40], values[:40] + 7)
            results += [table.size(), table.lookup(keys)]
            table.remove(keys[10:-10])
            results += [table.size(), table.lookup(keys), table.lookup(keys[0])]
    return results


def made_dense(change):
    """The indices are many, so that they are checked natively."""

    def program(tf):
        indices = np.argwhere(np.ones((10, 9, 8)))
        indices[400] += change
        return tf.sparse.to_dense(tf.SparseTensor(indices, np.arange(720), [10, 9, 8]))

    return program


def in_a_function(tf):
    @tf.function
    def clean(texts):
        tokens = tf.strings.split(tf.strings.lower(texts)).to_tensor("", shape=[None, 3])
        return tf.cond(tf.size(tokens) > 0, lambda: tokens[:, ::-1], lambda: tokens)

    captured = column(tf)
    return clean(captured), tf.function(lambda: captured + "!")(), tf.get_static_value(captured)


def in_state(tf):
    variable = tf.Variable(column(tf))
    variable.scatter_nd_update([[1]], ["new"])
    data = tf.data.Dataset.from_tensor_slices(column(tf)).batch(25).map(tf.strings.upper)
    array = tf.TensorArray(tf.string, 0, True).unstack(column(tf))
    stored = tf.io.parse_tensor(tf.io.serialize_tensor(column(tf)), tf.string)
    return variable, list(data), list(data.unbatch().batch(40)), array.stack(), stored


test_programs = program_tests(
    [
        static_table,
        mutable_tables,
        in_a_function,
        in_state,
        *map(made_dense, [(0, 0, 0), (0, 0, 1), (0, -1, 0), (0, 0, 8), (-9, 0, 0)]),
        lambda tf: tf.strings.to_hash_bucket_fast(BYTES, 2**62 + 1),
        lambda tf: tf.strings.to_hash_bucket(BYTES, 2**62 + 1),
        lambda tf: tf.strings.to_hash_bucket_strong(BYTES, 2**62 + 1, [3, -5]),
        lambda tf: [tf.fingerprint(x) for x in (BYTES.reshape(50, 4), INTEGERS[:, None])],
        lambda tf: [tf.strings.length(TEXTS, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
        lambda tf: [tf.strings.strip(TEXTS), tf.strings.lower(BYTES), tf.strings.upper(BYTES)],
        lambda tf: [tf.strings.lower(TEXTS, "utf-8"), tf.strings.upper(TEXTS, "utf-8")],
        lambda tf: [tf.strings.split(TEXTS, s, n) for s in ("", ",", "aa") for n in (-1, 0, 2)],
        lambda tf: [tf.compat.v1.string_split(TEXTS, " ,", skip) for skip in (False, True)],
        lambda tf: tf.strings.bytes_split(TEXTS),
        lambda tf: tf.strings.join([TEXTS, "-", column(tf)], ", "),
        lambda tf: [tf.strings.reduce_join(WORDS.reshape(40, 3, 2), a) for a in (0, [2, 1], None)],
        lambda tf: tf.strings.reduce_join(words(tf), 1, separator=" "),
        lambda tf: tf.strings.unsorted_segment_join(
            WORDS.reshape(80, 3), np.arange(80) % 7, 9, "/"
        ),
        lambda tf: [tf.strings.substr(TEXTS + b"xy", p, 3) for p in (0, 2, -2)],
        lambda tf: [tf.strings.substr(TEXTS + b"xy", p, 3, "UTF8_CHAR") for p in (0, 2, -2)],
        lambda tf: tf.strings.substr(TEXTS, 3, 1),
        lambda tf: tf.strings.ngrams(words(tf), [1, 2, 4], pad_values=("<", ">>")),
        lambda tf: tf.strings.ngrams(words(tf), 5, "+", "_", 1, preserve_short_sequences=True),
        lambda tf: tf.strings.ngrams(words(tf), 3, preserve_short_sequences=True),
        lambda tf: [
            tf.strings.as_string(INTEGERS, width=w, fill=f) for w, f in [(-1, ""), (9, "0")]
        ],
        lambda tf: tf.strings.as_string(np.repeat([-(2**63), 2**63 - 1, -7], 10), width=4),
        lambda tf: [tf.strings.as_string(FLOATS, precision) for precision in (-1, 0, 2, 15)],
        lambda tf: tf.strings.as_string(FLOATS.astype(np.float32), 3, width=12, fill="0"),
        lambda tf: tf.strings.to_number([f" {n}" for n in INTEGERS], tf.int64),
        lambda tf: tf.strings.to_number([str(n) for n in INTEGERS], tf.int32),
        lambda tf: tf.strings.to_number([*map(str, FLOATS), "inf", "0x10", "1e400"], tf.float64),
        lambda tf: tf.strings.to_number(["1"] * 30 + ["1e"]),
        lambda tf: tf.strings.unicode_decode_with_offsets(TEXTS, "UTF-8"),
        lambda tf: tf.strings.unicode_decode_with_offsets(BROKEN, "UTF-8"),
        lambda tf: tf.strings.unicode_decode(BROKEN, "UTF-8", "ignore"),
        lambda tf: tf.strings.unicode_decode(BROKEN, "UTF-8", "strict"),
        lambda tf: tf.strings.as_string(FLOATS, scientific=True),
        lambda tf: tf.strings.as_string(FLOATS, shortest=True, width=10),
        lambda tf: tf.io.decode_base64(tf.io.encode_base64(BYTES, pad=True)),
        lambda tf: tf.io.encode_base64(BYTES),
        lambda tf: tf.io.decode_base64(["YQ"] * 30 + ["Y+Q="]),
        lambda tf: [words(tf).to_tensor(shape=shape) for shape in ([50, 3], [30, 40])],
        lambda tf: tf.ragged.range(INTEGERS[:9], 90).to_tensor(-1, shape=[12, 80]),
        lambda tf: tf.sparse.reorder(
            tf.SparseTensor(abs(INTEGERS[3:]).reshape(18, 3), TEXTS[:18], [2**62] * 3)
        ),
        lambda tf: tf.strings.unicode_script([[-5, 97, 0x8A9E, 0x3A3, 0x110001]] * 300),
        lambda tf: tf.strings.unicode_split(TEXTS, "UTF-8"),
        lambda tf: tf.strings.unicode_transcode(BROKEN, "UTF-8", "UTF-8"),
        lambda tf: tf.strings.unicode_script(tf.strings.unicode_decode(TEXTS, "UTF-8").values),
        lambda tf: tf.io.decode_raw(column(tf, BYTES), tf.int16, fixed_length=6),
        lambda tf: tf.io.decode_raw(tf.strings.substr(BYTES[4:], 0, 4), tf.int32),
        lambda tf: tf.io.decode_raw(column(tf), tf.uint8),
        lambda tf: tf.io.decode_base64(tf.io.encode_base64(column(tf, BYTES))),
        lambda tf: tf.strings.regex_replace(TEXTS, r"(\pL+)\s*([,-])?", r"\2<\1>"),
        lambda tf: tf.strings.regex_replace(BROKEN, r"[^a]|$", "."),
        lambda tf: tf.strings.regex_full_match(TEXTS, r"(?is)[^z]*\d.*"),
        lambda tf: [column(tf, WORDS) == "a", column(tf, WORDS)[:40, None] != WORDS[:30]],
        lambda tf: [column(tf) + "!", tf.where(column(tf, WORDS) == "", "none", WORDS)],
        lambda tf: tf.unique_with_counts(column(tf, WORDS)),
        lambda tf: [tf.gather(column(tf), i) for i in (3, [1, 2], np.arange(120) // 2)],
        lambda tf: tf.gather_nd(column(tf, WORDS), np.arange(30)[:, None]),
        lambda tf: tf.concat([column(tf), ["x"], *[column(tf, WORDS) for _ in range(5)]], 0),
        lambda tf: [column(tf)[3], column(tf)[::-2], tf.unstack(tf.reshape(column(tf), [2, 30]))],
        lambda tf: tf.transpose(tf.tile(tf.stack([column(tf), TEXTS]), [2, 1])),
        lambda tf: [tf.pad(column(tf), [[1, 2]], constant_values=v) for v in ("", "_")],
        lambda tf: [tf.zeros_like(column(tf)), tf.roll(column(tf), 2, 0), str(column(tf))],
        lambda tf: [words(tf).to_tensor("-"), tf.gather(words(tf), [5, 9, 5] * 9)],
        lambda tf: tf.sparse.to_dense(tf.sparse.fill_empty_rows(words(tf).to_sparse(), "e")[0]),
        lambda tf: tf.sets.intersection(tf.reshape(column(tf, WORDS), [2, -1]), [["a"], ["b"]]),
        lambda tf: tf.ragged.cross([words(tf), INTEGERS[:43, None]]),
        lambda tf: tf.ragged.cross_hashed([words(tf), words(tf)], 1000),
        lambda tf: tf.sparse.cross([column(tf)[:57, None], tf.constant(INTEGERS[:, None])]),
        lambda tf: tf.sparse.cross_hashed([column(tf)[:57, None], tf.constant(INTEGERS[:, None])]),
    ]
)
