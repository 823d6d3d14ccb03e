"""The native loops agree with Python and RE2 on random input, and columns own their memory."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest

import thinflow as tf
from thinflow.columns import Strings, matching, numbers, strings
from thinflow.columns.numbering import Numbering
from thinflow.ops.common.rows import objects
from thinflow.ops.text import regex

ATOMS = [*"aab é.,K^$", r"\b", r"\B", r"\w", r"\S", r"\d", "[^a]", "[]a-c]", r"\pL", "[[:punct:]é]"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{2,}", "{0,2}?"]


def random_pattern(draw, depth):
    def item():
        if depth and draw.random() < 0.3:
            opening = draw.choice(["(", "(", "(?:", "(?i:", "(?sm:", "(?U:"])
            return opening + random_pattern(draw, depth - 1) + ")" + draw.choice(REPEATS)
        atom = draw.choice(ATOMS)
        return atom + draw.choice(REPEATS) * (atom not in ("^", "$", r"\b", r"\B"))

    choices = range(draw.choice([1, 1, 2]))
    return "|".join("".join(item() for _ in range(draw.randint(1, 3))) for _ in choices)


def in_python_and_natively(monkeypatch, compute):
    with monkeypatch.context() as patch:
        patch.setattr(strings, "patience", 2**60)
        expected = compute()
    return expected, compute()


@pytest.mark.parametrize("with_automata", [True, False])
def test_regular_expressions_agree_with_re2(monkeypatch, with_automata):
    if not with_automata:
        monkeypatch.setattr(matching, "_automaton", lambda *_: None)
    draw = random.Random(0)
    texts = ["".join(draw.choices("aaab é,k1\n語", k=draw.randrange(9))) for _ in range(30)]
    texts, native = tf.constant(texts), 0
    for _ in range(250):
        pattern, everywhere = random_pattern(draw, 2), draw.random() < 0.8
        rewrite = r"<\0\1>" if regex.compiled_pattern(pattern.encode()).groups else r"<\0>"

        def compute(pattern=pattern, rewrite=rewrite, everywhere=everywhere):
            replaced = tf.strings.regex_replace(texts, pattern, rewrite, everywhere)
            matches = tf.strings.regex_full_match(texts, pattern)
            return replaced.numpy().tolist(), matches.numpy().tolist()

        expected, found = in_python_and_natively(monkeypatch, compute)
        assert found == expected, pattern
        native += regex._native_program(texts._value, pattern.encode(), True) is not None
    assert native > 150, "Most patterns should have run natively."


@pytest.mark.parametrize("pattern", ["(a|aa)+b", "a*b", "(?:ab?)*"])
def test_a_pattern_that_backtracks_badly_is_left_to_re2(pattern):
    texts = tf.constant(["a" * 100_000, *["ab"] * 9])
    whole = pattern.endswith("*")
    assert tf.strings.regex_full_match(texts, pattern).numpy().tolist() == [whole, *[True] * 9]
    sizes = tf.strings.length(tf.strings.regex_replace(texts, pattern, "-"))
    assert sizes.numpy().tolist() == [1 if whole else 100_000, *[1] * 9]


def test_floats_are_read_to_the_nearest_double():
    draw = np.random.default_rng(0)
    values = (draw.normal(size=4000) * 10.0 ** draw.integers(-45, 45, 4000)).tolist()
    texts = [form % x for x in values for form in (b"%r", b"%.18e", b"%.3g", b"%.9f")]
    texts += [
        b"9007199254740993",
        b"9007199254740995",
        b"-0",
        b"+.5",
        b"5.",
        b"0.00000000000000000000125",
    ]
    found, others = numbers.parsed(objects(texts), np.dtype(np.float64))
    understood = np.delete(np.arange(len(texts)), others)
    assert len(understood) > 0.85 * len(texts)
    assert found[understood].tobytes() == np.array([float(texts[i]) for i in understood]).tobytes()


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_other_notations_are_not_understood(dtype):
    texts = [
        b"",
        b".",
        b"-",
        b"e5",
        b"1e",
        b"1e+",
        b"1 2",
        b"--1",
        b"1_0",
        b"1.2.3",
        b"1\0",
        b"9" * 20,
    ]
    assert len(numbers.parsed(objects(texts), np.dtype(dtype))[1]) == len(texts)


@pytest.mark.parametrize("form", "feg")
@pytest.mark.parametrize(("precision", "width"), [(0, 0), (1, 9), (6, 0), (15, 24)])
def test_floats_are_printed_as_printf_does(form, precision, width):
    draw = np.random.default_rng(0)
    values = draw.normal(size=2000) * 10.0 ** draw.integers(-16, 9, 2000)
    edges = [5e-324, np.inf, np.nan, 1e300, -0.0, 9.9999996, 999999.5, 1e-4, 9.99999999e-5]
    values = np.concatenate([values, np.arange(-200, 200) / 128, edges])
    texts, left = numbers.printed_floats(values, form, precision, width, True)
    assert len(left) < 0.6 * len(values)
    expected = [f"%0{width or ''}.{precision}{form}".encode() % x for x in np.delete(values, left)]
    assert np.delete(texts, left).tolist() == expected


@pytest.mark.parametrize("kind", [bytes, int])
def test_numbering_agrees_with_a_dict_as_it_grows(kind):
    draw, expected = np.random.default_rng(0), {}
    numbering = Numbering(np.dtype(object if kind is bytes else np.int64))
    for count in (3, 10, 100, 5000, 2, 300):
        keys = draw.integers(-count, count, count)
        if kind is bytes:
            keys = objects([b"\0" * (n % 3) + b"%d" % n * (n % 7) ** 3 for n in keys.tolist()])
        assert numbering.find(keys).tolist() == [expected.get(key, -1) for key in keys.tolist()]
        numbered = [expected.setdefault(key, len(expected)) for key in keys.tolist()]
        assert numbering.add(keys).tolist() == numbered
    assert numbering.keys().tolist() == list(expected)


def test_a_pipeline_makes_no_objects_until_they_are_asked_for(monkeypatch):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["b"], [1]), 0)

    @tf.function
    def encode(texts):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(texts), ",", " "))
        dense = tf.strings.strip(words.to_tensor("")[:, :2])
        return table.lookup(tf.where(dense == "a", dense + "x", dense))

    texts = tf.constant(["A,b c"] * 40)
    monkeypatch.setattr(Strings, "copy", None)
    assert encode(texts).numpy().tolist() == [[0, 1]] * 40


def test_a_large_result_reaches_users_as_their_own_array():
    found = tf.strings.as_string(tf.range(5000)).numpy()
    assert type(found) is np.ndarray and found.dtype == object and found[17] == b"17"
    tensor = tf.strings.as_string(tf.range(50))
    tensor.numpy()[0] = np.array(tensor)[1] = b"changed"
    for same in (tensor, pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor._value)):
        assert np.asarray(same)[:2].tolist() == [b"0", b"1"]


def test_many_short_strings_become_a_column_and_long_ones_are_not_copied():
    words = [[f"é{row}", ""] for row in range(3000)]
    tensor = tf.constant(words)
    assert isinstance(tensor._value, Strings)
    assert tensor.numpy().tolist() == [[word.encode() for word in row] for row in words]
    assert tensor[7, 0].numpy() == "é7".encode()
    long = b"x" * 1000
    assert tf.constant([long] * 5000).numpy()[9] is long


def test_parts_outlive_their_source_and_small_copies_let_it_go():
    data = np.frombuffer(b"abcd" * 1000, np.uint8).copy()
    column, alive = Strings.from_offsets(data, np.arange(0, 4001, 4)), weakref.ref(data)
    view, gathered, scalar = column[:30], column[np.arange(30)], column[7, ...]
    del data, column
    gc.collect()
    assert alive() is not None and view.tolist() == [b"abcd"] * 30
    del view
    assert alive() is None
    assert gathered.tolist() == [b"abcd"] * 30 and scalar[()] == b"abcd"
