"""`tf.strings` against TensorFlow."""

import numpy as np

from oracle import program_tests

WORDS = [["Hello  big world ", "a,b,,c"], ["", "Café №7…"]]
LINES = ["one two three", "", " x ", "naïve 日本語 😀"]
BROKEN = [b"a\xffb", b"\xe2\x82", b"\x01ok", b"\xf0\x9f\x98"]
ROWS = [["a b", "c"], [], ["Dé f g"]]
LENGTHS = [
    bytes(range(256))[7 : 7 + n] for n in (0, 1, 3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 128, 200)
]


def traced(tf, function, value, shape):
    value = tf.constant(value)
    return tf.function(function, input_signature=[tf.TensorSpec(shape, value.dtype)])(value)


test_whole_strings = program_tests(
    [
        lambda tf: [tf.strings.length(WORDS), tf.strings.length(WORDS, "UTF8_CHAR")],
        lambda tf: [tf.strings.lower(WORDS), tf.strings.upper(WORDS), tf.strings.strip(WORDS)],
        lambda tf: [tf.strings.lower("ÉΣΑΣ İ", "utf-8"), tf.strings.upper("éß", "utf-8")],
        lambda tf: tf.strings.lower("a", "latin-1"),
        lambda tf: tf.strings.strip(["\t\n\v\f\r a\x1c", "\u00a0b"]),
        lambda tf: [
            tf.strings.substr(LINES[0], 4, 3),
            tf.strings.substr(LINES[0], [-5, 0], [2, 99]),
        ],
        lambda tf: tf.strings.substr(LINES[3], 2, 6, "UTF8_CHAR"),
        lambda tf: tf.strings.substr(LINES[0], 2, -1),
        lambda tf: tf.strings.substr(LINES, 2, 1),
        lambda tf: [tf.strings.join([WORDS, "x", WORDS], "-"), tf.strings.join(["a", "b"])],
        lambda tf: tf.strings.join([["a"], ["b", "c"]]),
        lambda tf: tf.strings.join(tf.constant(WORDS), "+"),
        lambda tf: [
            tf.strings.reduce_join(WORDS, a, separator="|")
            for a in (None, 0, -1, [0, 1], [1, 0], [])
        ],
        lambda tf: [tf.strings.reduce_join(WORDS, 1, True), tf.strings.reduce_join("a")],
        lambda tf: tf.strings.reduce_join(tf.zeros([2, 0], tf.string), 1),
        lambda tf: traced(tf, lambda x: tf.strings.reduce_join(x), WORDS, None),
        lambda tf: tf.strings.unsorted_segment_join(WORDS, [2, 2], 3, ":"),
        lambda tf: tf.strings.unsorted_segment_join(LINES, [0, 1, 5, 0], 2),
        lambda tf: tf.strings.regex_full_match(LINES, r".*\p{Han}+.*|\s.\s"),
        lambda tf: tf.strings.regex_full_match(LINES, tf.constant("o.*")),
        lambda tf: tf.strings.regex_full_match(LINES, "(?<=a)b"),
        lambda tf: [
            tf.strings.regex_replace(LINES, p, "-")
            for p in ("", "e*", r"\b", "$", "^.", "[[:alpha:]]+")
        ],
        lambda tf: tf.strings.regex_replace(LINES, r"(\w)(x)?(\w)", r"\3\2\1\\\0", False),
        lambda tf: tf.strings.regex_replace(BROKEN, tf.constant("[^a]"), "."),
        lambda tf: tf.strings.regex_replace(
            WORDS, r"[!\"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']", ""
        ),
        lambda tf: tf.strings.to_hash_bucket(LENGTHS, 2**62),
        lambda tf: tf.strings.to_hash_bucket_fast(LENGTHS, 2**62),
        lambda tf: tf.strings.to_hash_bucket_strong(LENGTHS, 2**62, [7, 2**40]),
        lambda tf: [tf.fingerprint(x) for x in (LINES, WORDS, np.arange(6).reshape(2, 3))],
        lambda tf: tf.strings.to_number(["1", " -2.5e3 ", "inf", "nan", "0x1p3", "+.5", "1e99"]),
        lambda tf: [
            tf.strings.to_number([" 12", "-7", "+3"], t) for t in (tf.int32, tf.int64, tf.float64)
        ],
        lambda tf: tf.strings.to_number("1.5", tf.int32),
        lambda tf: tf.strings.to_number("3000000000", tf.int32),
        lambda tf: tf.strings.to_number(["1_0"]),
        lambda tf: tf.strings.to_number(""),
        lambda tf: [
            tf.as_string(x) for x in ([1, -2], [1.5, 1e10, np.nan, -np.inf], True, "a", 1 + 2j)
        ],
        lambda tf: [
            tf.as_string(3.14159, 2),
            tf.as_string(1234.5, 1, True),
            tf.as_string(0.1, shortest=True),
        ],
        lambda tf: [tf.as_string([7, -7], width=4, fill=fill) for fill in ("", "0", " ", "-", "+")],
        lambda tf: [
            tf.as_string(tf.constant([1, 2], t))
            for t in (tf.half, tf.bfloat16, tf.uint8, tf.float64)
        ],
        lambda tf: tf.as_string(1, precision=2),
        lambda tf: tf.strings.format("{} and {}", (tf.range(10), tf.constant(WORDS))),
        lambda tf: tf.strings.format("<>!", tf.ones([8, 2]), "<>", 1),
        lambda tf: tf.strings.format("{} {}", [tf.ones(1)]),
        lambda tf: tf.strings.format("{};{}", [tf.ragged.constant([["it's"], []]), tf.range(2)]),
        lambda tf: [
            tf.strings.format("{}", tf.ragged.range([9, 1, 0, 4, 5]), summarize=n)
            for n in (-1, 1, 2)
        ],
        lambda tf: tf.strings.format("{}", tf.ragged.constant([[[1.5, 2]], []], ragged_rank=1)),
    ]
)

test_pieces = program_tests(
    [
        lambda tf: [
            tf.strings.split(x) for x in (LINES[0], LINES, WORDS, [WORDS], tf.ragged.constant(ROWS))
        ],
        lambda tf: [tf.strings.split(x).shape for x in (LINES[0], LINES, WORDS, [WORDS])],
        lambda tf: [tf.strings.split(WORDS, sep) for sep in (",", " ", ",,", "")],
        lambda tf: [tf.strings.split(LINES, sep, n) for sep in (None, " ") for n in range(4)],
        lambda tf: tf.strings.split(tf.zeros([0], tf.string)),
        lambda tf: traced(tf, tf.strings.split, WORDS, [None, None]),
        lambda tf: traced(tf, tf.strings.split, LINES[0], []),
        lambda tf: [tf.strings.bytes_split(x) for x in ("aé", LINES, WORDS)],
        lambda tf: [tf.strings.bytes_split(x).shape for x in ("aé", LINES, WORDS)],
        lambda tf: [
            tf.strings.unicode_decode(x, "UTF-8")
            for x in ("aé", LINES, WORDS, tf.ragged.constant(ROWS))
        ],
        lambda tf: [tf.strings.unicode_decode(x, "UTF-8").shape for x in ("aé", LINES, WORDS)],
        lambda tf: [
            tf.strings.unicode_decode(BROKEN, "UTF-8", e, 63, True) for e in ("replace", "ignore")
        ],
        lambda tf: tf.strings.unicode_decode(BROKEN, "UTF-8", "strict"),
        lambda tf: tf.strings.unicode_decode("a", "no such encoding"),
        lambda tf: tf.strings.unicode_decode_with_offsets(LINES + BROKEN, "UTF-8"),
        lambda tf: tf.strings.unicode_decode_with_offsets("aé😀".encode("utf-16-be"), "UTF-16-BE"),
        lambda tf: [tf.strings.unicode_split(x, "UTF-8") for x in ("aé", LINES, WORDS, BROKEN)],
        lambda tf: tf.strings.unicode_split_with_offsets(WORDS, "UTF-8"),
        lambda tf: [
            tf.strings.unicode_encode(np.full(s, 233, np.int32), "UTF-8")
            for s in ([2], [2, 3], [2, 1, 2])
        ],
        lambda tf: tf.strings.unicode_encode(
            tf.ragged.constant([[[97], []], [[128512, 98]]]), "UTF-16-BE"
        ),
        lambda tf: tf.strings.unicode_encode(
            tf.ragged.constant([[[97, 98]], []], ragged_rank=1), "UTF-8"
        ),
        lambda tf: [
            tf.strings.unicode_encode([97, -1, 0xD800], "UTF-8", e) for e in ("replace", "ignore")
        ],
        lambda tf: tf.strings.unicode_encode(97, "UTF-8"),
        lambda tf: tf.strings.unicode_transcode(LINES + BROKEN, "UTF-8", "UTF-32-BE"),
        lambda tf: tf.strings.unicode_transcode(["é".encode("latin-1")], "ISO-8859-1", "UTF-8"),
        lambda tf: tf.strings.unicode_transcode("hé".encode("utf-16"), "UTF-16", "UTF-8"),
        lambda tf: tf.strings.unicode_script(
            [1, 65, 0x3B1, 0x416, 0x65E5, 0x3042, 0x301, 0x1F600, -1]
        ),
        lambda tf: [
            tf.strings.ngrams(x, 2) for x in (LINES, WORDS, [WORDS], tf.ragged.constant(ROWS))
        ],
        lambda tf: tf.strings.ngrams(tf.ragged.constant([ROWS, []]), [1, 3], "_", ("<", ">")),
        lambda tf: tf.strings.ngrams(tf.ragged.constant(ROWS), 4, "_", "#", 1, True),
        lambda tf: tf.strings.ngrams(tf.ragged.constant(ROWS), 3, preserve_short_sequences=True),
        lambda tf: tf.strings.ngrams(LINES, 0),
        lambda tf: tf.strings.ngrams(LINES, 2, padding_width=1),
    ]
)


def on_ragged(tf):
    rows, strings = tf.ragged.constant(ROWS), tf.strings
    return [
        *(function(rows) for function in (strings.length, strings.lower, strings.strip)),
        strings.join([rows, "!", rows], "-"),
        strings.substr(rows, 0, 2),
        strings.regex_replace(rows, " ", "_"),
        strings.to_hash_bucket_fast(rows, 10),
        strings.to_number(tf.as_string(tf.ragged.range([2, 1]))),
        *(strings.reduce_join(rows, axis, separator="|") for axis in (None, 0, 1)),
    ]


test_ragged_strings = program_tests([on_ragged])
