"""Compiled code against op-by-op results, and against itself with other sizes known."""

import numpy as np
import pytest

import thinflow as tf
from random_graphs import inputs, program
from thinflow.compiler.blocks import splicing
from thinflow.compiler.cpu import loops, sharing


@pytest.mark.parametrize("seed", range(60))
def test_compiled_results_are_close_and_have_the_same_bits_with_unknown_sizes(seed):
    compute, arrays = program(seed), inputs(seed, 3)
    general = tf.function(compute, [tf.TensorSpec([None] * arrays[0].ndim)])
    for array in arrays:
        x = tf.constant(array)
        fixed = tf.function(compute).get_concrete_function(general.input_signature[0])
        for expected, static, varying in zip(compute(x), fixed(x), general(x), strict=True):
            scale = 1 + np.abs(expected).max(initial=0)
            np.testing.assert_allclose(static, expected, rtol=1e-4, atol=1e-4 * scale)
            assert varying.shape == static.shape
            assert varying.numpy().tobytes() == static.numpy().tobytes()


@pytest.mark.parametrize("seed", range(60, 80))
def test_the_same_with_blocks_and_chunks_at_small_sizes(seed, monkeypatch):
    for module, limits in {
        splicing: {
            "_EXPANSION": 0,
            "_FROM_ELEMENTS": 4,
            "_AGAIN_FROM_ELEMENTS": 4,
            "_BLOCK_ELEMENTS": 4,
            "_BLOCK_ROWS": 3,
        },
        sharing: {"_ALONG_ROWS": (33, 32), "_DOWN_COLUMNS": (33, 32)},
        loops: {"_LONG_CYCLES": 0},
    }.items():
        for name, limit in limits.items():
            monkeypatch.setattr(module, name, limit)
    test_compiled_results_are_close_and_have_the_same_bits_with_unknown_sizes(seed)
