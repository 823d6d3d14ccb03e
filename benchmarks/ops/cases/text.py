"""Strings, tables and records."""

from inputs import (
    Size,
    as_sparse,
    distinct_ids,
    floats,
    ids,
    known_words,
    long_ids,
    numerals,
    pixels,
    ragged_words,
    sentences,
    words,
)

from cases.family import family

MANY, LINES = Size(8, 50_000), Size(2, 1024)
WORDS, TEXTS, ROWS = words(MANY), sentences(LINES), ragged_words(LINES)

case = family("strings")
case("strings.to_hash_bucket_fast", WORDS, num_buckets=100_000)
case("strings.to_hash_bucket", WORDS, num_buckets=100_000)
case("strings.to_hash_bucket_strong", WORDS, num_buckets=100_000, key=[1, 2])
case("fingerprint", TEXTS)
case("strings.length", WORDS, unit="UTF8_CHAR")
case("strings.lower", TEXTS)
case("strings.upper", TEXTS, encoding="utf-8")
case("strings.strip", WORDS)
case("strings.substr", WORDS, pos=1, len=3)
case("strings.split", TEXTS)
case("strings.split, at a separator", TEXTS, sep=", ")
case("strings.bytes_split", WORDS)
case("strings.join", WORDS, WORDS, lambda tf, *parts: tf.strings.join(parts, "_"))
case("strings.reduce_join", words(LINES, 30), axis=1, separator=" ")
case("strings.reduce_join, ragged", ROWS, axis=1, separator=" ")
case("strings.ngrams", ROWS, ngram_width=[2, 3])
case("strings.regex_replace, punctuation", TEXTS, pattern=r"[[:punct:]]", rewrite="")
case("strings.regex_replace, spaces", TEXTS, pattern=r"\s+", rewrite=" ")
case("strings.regex_replace, groups", TEXTS, pattern=r"(\w+), (\w+)", rewrite=r"\2 \1")
case("strings.regex_replace, stop words", TEXTS, pattern=r"\b(the|an?|of|to|in|is)\b", rewrite="")
case("strings.regex_full_match", TEXTS, pattern=r".*(tea|ant)s?\b.*")
case("strings.to_number", numerals(b"%.4f", MANY))
case("strings.to_number, integers", numerals(b"%d", MANY), out_type="int64")
case("strings.as_string", floats(MANY))
case("strings.as_string, integers", ids(1_000_000, MANY))
case("strings.as_string, scientific", floats(MANY), scientific=True)
case("strings.unicode_decode", TEXTS, input_encoding="UTF-8")
case("strings.unicode_split", TEXTS, input_encoding="UTF-8")
POINTS = TEXTS.then(lambda tf, x: tf.strings.unicode_decode(x, "UTF-8"))
case("strings.unicode_encode", POINTS, output_encoding="UTF-8")
case("strings.unicode_script", POINTS.then(lambda _, rows: rows.values))
case("strings.unicode_transcode", TEXTS, input_encoding="UTF-8", output_encoding="UTF-16-BE")
case("io.encode_base64", TEXTS)
case("io.decode_base64", TEXTS.then(lambda tf, x: tf.io.encode_base64(x)))
case("io.decode_raw", TEXTS, out_type="uint8", fixed_length=256)
FOREIGN = TEXTS.then(lambda tf, x: tf.strings.regex_replace(x, "[aeiou]", "Ж"))
case("strings.lower, beyond ASCII", FOREIGN, encoding="utf-8")
case("strings.regex_replace, beyond ASCII", FOREIGN, pattern=r"[^\pL\pN]+", rewrite=" ")
case(
    "strings.regex_replace, one document",
    TEXTS.then(lambda tf, x: tf.strings.reduce_join(x)),
    pattern=r"\W",
    rewrite="",
)
case(
    "io.decode_raw, images",
    pixels(Size(2, 128), 3072).then(
        lambda tf, x: tf.constant([row.tobytes() for row in x.numpy()])
    ),
    out_type="uint8",
)
case("sets.union, strings", *[words(Size(2, 512), 20)] * 2)
case("equal, strings", WORDS, WORDS)
case("where, strings", WORDS, lambda tf, x: tf.where(x == "", "[UNK]", x))
case("unique_with_counts, strings", WORDS)
case("gather, strings", WORDS, ids(MANY, MANY))
case("concat, strings", WORDS, WORDS, lambda tf, *parts: tf.concat(parts, 0))
case("RaggedTensor.to_tensor, strings", ROWS, lambda _, rows: rows.to_tensor())
COLUMN = words(Size(4, 4096), 1)
case("sparse.cross", COLUMN, COLUMN, lambda tf, *parts: tf.sparse.cross(list(parts)))
case(
    "sparse.cross_hashed",
    as_sparse(ROWS),
    words(LINES, 2),
    lambda tf, *parts: tf.sparse.cross_hashed(list(parts), 10_000),
)
case("ragged.cross_hashed", ROWS, words(LINES, 2), lambda tf, *parts: tf.ragged.cross_hashed(parts))


def _numbered(tf, keys):
    return tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=tf.int64))


def _static(tf, keys):
    return tf.lookup.StaticHashTable(_numbered(tf, keys), -1)


def _inverse(tf, values):
    keys = tf.range(len(values), dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), "")


def _look_up(_, table, keys):
    return table.lookup(keys)


def _insert(tf, table, keys):
    table.insert(keys, tf.ones_like(keys, tf.int64))
    return table.lookup(keys)


case = family("tables")
KNOWN = known_words(Size(8, 20_000))
KEYS = Size(8, 200_000)
case("StaticHashTable", KNOWN.held(_static), WORDS, _look_up)
case("StaticHashTable, to strings", KNOWN.held(_inverse), long_ids(20_000, MANY), _look_up)
case(
    "StaticHashTable, integers",
    distinct_ids(KEYS, KEYS).cast("int64").held(_static),
    long_ids(KEYS, MANY),
    _look_up,
)
case(
    "StaticVocabularyTable",
    KNOWN.held(lambda tf, keys: tf.lookup.StaticVocabularyTable(_numbered(tf, keys), 100)),
    WORDS,
    _look_up,
)
case(
    "MutableHashTable",
    KNOWN.held(lambda tf, _: tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)),
    WORDS,
    _insert,
)
case(
    "DenseHashTable",
    KNOWN.held(lambda tf, _: tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2)),
    long_ids(KEYS, MANY),
    _insert,
)


def _examples(tf, rows):
    def record(number, tokens):
        example = tf.train.Example()
        features = example.features.feature
        features["label"].int64_list.value.append(number)
        features["point"].float_list.value.extend([number / 7] * 16)
        features["words"].bytes_list.value.extend(tokens)
        return example.SerializeToString()

    return tf.constant([record(*pair) for pair in enumerate(rows.to_list())])


def _parse(tf, records):
    features = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        "point": tf.io.FixedLenFeature([16], tf.float32),
        "words": tf.io.VarLenFeature(tf.string),
    }
    return tf.io.parse_example(records, features)


def _csv_lines(tf, numbers):
    lines = [",".join([*(f"{x:.4f}" for x in row), "red", '"a, b"']) for row in numbers.numpy()]
    return tf.constant(lines)


case = family("records")
case("io.parse_example", ROWS.then(_examples), _parse)
case(
    "io.parse_single_example",
    ROWS.then(_examples).then(lambda _, records: records[1]),
    lambda tf, record: tf.io.parse_single_example(
        record, {"words": tf.io.VarLenFeature(tf.string)}
    ),
)
case("io.decode_csv", floats(LINES, 12).then(_csv_lines), record_defaults=[0.0] * 12 + ["", ""])
IMAGE = pixels(Size(4, 512), 512)
case("io.serialize_tensor", IMAGE)
case("io.parse_tensor", IMAGE.then(lambda tf, x: tf.io.serialize_tensor(x)), out_type="uint8")
