"""Runs a small program on thinflow and on real TensorFlow, and expects one outcome.

A program is a function of the module `tf`. It returns tensors, variables, ragged or sparse tensors,
shapes, dtypes, specs, datasets, NumPy or Python values, nested in any way; or it raises.
"""

import linecache

import pytest

import thinflow
from answers import answer
from outcomes import assert_matches, plain
from samples import bools, floats, fresh_draws, ints
from thinflow.core.registry import forget_eager_state

__all__ = ["assert_same_outcome", "bools", "floats", "ints", "program_tests", "reference"]


def reference(program):
    """TensorFlow's outcome as plain data. Only what the program refers to may decide it."""
    return answer(lambda tf: plain(program(tf)))


def assert_same_outcome(program, tolerance=None, reason=None):
    """The same structure, dtypes, shapes and values as on TensorFlow, or the same error class."""
    __tracebackhide__ = True
    assert tolerance is None or reason, "A tolerance needs a reason."
    expected = reference(program)
    forget_eager_state()
    with fresh_draws():
        assert_matches(lambda: plain(program(thinflow)), expected, tolerance)


def _label(program):
    code = getattr(program, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return getattr(program, "__name__", type(program).__name__)
    line = linecache.getline(code.co_filename, code.co_firstlineno)
    body = line.partition("lambda tf")[2].strip(":, \n")
    return f"{code.co_firstlineno}:{body[:60]}"


def program_tests(programs, tolerance=None, reason=None):
    """A test with one case for each program. Assign it to a name that starts with `test_`."""

    @pytest.mark.parametrize("program", list(programs), ids=_label)
    def test(program):
        __tracebackhide__ = True
        assert_same_outcome(program, tolerance, reason)

    return test
