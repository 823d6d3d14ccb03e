"""Has one library write files and the other read them, and expects what TensorFlow alone gives.

A scenario is a function of `(writer, reader, folder)`, where the first two are the module `tf`.
"""

import importlib
import tempfile
from pathlib import Path

import pytest

from answers import answer
from outcomes import assert_matches, plain

_DIRECTIONS = [("thinflow", "thinflow"), ("thinflow", "tensorflow"), ("tensorflow", "thinflow")]


def _outcome(scenario, writer, reader):
    with tempfile.TemporaryDirectory() as folder:
        return plain(scenario(writer, reader, Path(folder)))


def exchange_tests(scenarios):
    """A test with a case for each scenario and direction. Name it `test_...`."""

    @pytest.mark.parametrize("libraries", _DIRECTIONS, ids="_to_".join)
    @pytest.mark.parametrize("scenario", scenarios, ids=lambda scenario: scenario.__name__)
    def test(scenario, libraries):
        expected = answer(lambda tf: _outcome(scenario, tf, tf))
        assert isinstance(expected, list | tuple | dict), expected
        writer, reader = map(importlib.import_module, libraries)
        assert_matches(lambda: _outcome(scenario, writer, reader), expected, None)

    return test


DTYPES = [
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]


def sample_of(tf, dtype):
    """A small matrix of a dtype."""
    if dtype == "string":
        return tf.constant([[b"", b"caf\xc3\xa9", b"\0\xff"], [b"x" * 300, b"a", b"b"]])
    return tf.cast(tf.constant([[0.0, 1.0, 2.5], [3.0, 100.0, 7.25]]), dtype)


def error_of(action):
    """The name of the class that a call raises, or `None`."""
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None
