"""The rows of tests/ops on PJRT's CPU client, against TensorFlow's answers.

XLA takes some 20 ms to compile a row, so each op gets its first row and the first of its gradient.
With `ALL_ROWS=1` every row runs.
"""

import os

import pytest

import op_table
import thinflow as tf
from thinflow.core.registry import forget_eager_state


def chosen_rows():
    chosen = {}
    for number, (row, mode) in enumerate(op_table.all_rows()):
        if mode in ("eager", "gradient"):
            key = number if os.environ.get("ALL_ROWS") else (row.op, mode)
            chosen.setdefault(key, pytest.param(row, mode, id=f"{row}-{mode}"))
    return list(chosen.values())


@pytest.mark.parametrize(("row", "mode"), chosen_rows())
def test_row(row, mode, monkeypatch):
    monkeypatch.setattr("thinflow.runtime.devices.small_ops.MOST_ELEMENTS", -1)
    forget_eager_state()
    with tf.device("XLA_CPU:0"):
        op_table._MODES[mode](row)
