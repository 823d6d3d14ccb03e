"""The kernel primitive, and the algorithms that are written with it, against NumPy."""

import numpy as np
import pytest
from programs import compiled

import thinflow as tf
from thinflow.compiler import prim
from thinflow.compiler.algorithms import fourier
from thinflow.compiler.cpu.routine import CheckFailed
from thinflow.core import dtypes
from thinflow.ops.random import philox


def host_steps():
    return tf.monitoring.host_steps.get_cell().value()


def _add_to_rows(unit, rows, table, totals, width):
    totals[unit] = 0
    for column in range(width):
        table[rows[unit] * width + column] += 1
        totals[unit] += table[rows[unit] * width + column]


def add_to_rows(rows, table):
    results = [table, prim.Buffer(rows.shape, dtypes.float32)]
    algorithm = prim.Algorithm(_add_to_rows)
    sizes = table.shape[1:]
    return prim.kernel(algorithm, [rows], results, units=rows.size, cycles=10**6, sizes=sizes)


def test_a_result_starts_as_its_value_which_others_still_see():
    def build(rows, table):
        doubled = table * 2
        return [*add_to_rows(rows, doubled), doubled + 0.5]

    table, totals, old = compiled(build, np.int32([2, 0]), np.ones([3, 2], "f"))
    assert table.tolist() == [[3, 3], [2, 2], [3, 3]] and totals.tolist() == [6, 6]
    assert (old == 2.5).all()


def test_a_body_cannot_leave_its_buffers():
    with pytest.raises(CheckFailed) as failure:
        compiled(add_to_rows, np.int32([3]), np.ones([3, 2], "f"))
    assert isinstance(failure.value.error, tf.errors.InternalError)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint64", "int32"])
def test_top_k_is_a_stable_sort_for_every_k(dtype):
    numbers = np.random.default_rng(0)
    f = tf.function(tf.math.top_k, [tf.TensorSpec([None, None], dtype), tf.TensorSpec([], "int32")])
    before = host_steps()
    for length, k in [(5, 2), (40, 40), (999, 7), (999, 48), (999, 49), (3000, 3000), (70, 60)]:
        x = (numbers.standard_normal((3, length)) * 40).astype(np.int64).astype(dtype)
        x[1] = np.sort(x[1])
        if x.dtype.kind == "f":
            x[2] = numbers.standard_normal(length)
            x[2, :5] = np.nan, -0.0, np.inf, 0.0, -np.inf
        order = np.argsort(-x if x.dtype.kind == "f" else ~x, stable=True)[:, :k]
        values, indices = f(x, k)
        np.testing.assert_array_equal(indices, order)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))
    assert host_steps() == before


def test_a_decoding_loop_with_top_k_is_one_native_call():
    table = tf.random.stateless_normal([50, 50], [1, 2])

    def decode(tokens):
        for _ in tf.range(6):
            tokens = tf.math.top_k(tf.gather(table, tokens), 3).indices[:, 2]
        return tokens

    expected, before = decode(tf.range(4)), host_steps()
    np.testing.assert_array_equal(tf.function(decode)(tf.range(4)), expected)
    assert host_steps() == before


def test_sizes_that_data_decides_need_no_host_step_and_few_compilations():
    @tf.function(input_signature=[tf.TensorSpec([None, 7], "float32")])
    def f(x):
        flat = tf.reshape(x, [-1])
        parts = tf.dynamic_partition(x, tf.cast(x[:, 0] > 0, "int32") * 2, 3)
        return (
            tf.where(x > 25),
            *tf.unique_with_counts(flat),
            *parts,
            tf.boolean_mask(x, x[:, 1] > 0),
        )

    numbers, compilations = np.random.default_rng(0), tf.monitoring.compilations.get_cell()
    before = host_steps(), compilations.value()
    for rows in numbers.integers(100, 3000, 12):
        x = np.round(numbers.standard_normal((rows, 7), np.float32) * 40)
        where, distinct, places, counts, *parts, masked = (each.numpy() for each in f(x))
        np.testing.assert_array_equal(where, np.argwhere(x > 25))
        np.testing.assert_array_equal(distinct, list(dict.fromkeys(x.flat)))
        np.testing.assert_array_equal(distinct[places], x.ravel())
        np.testing.assert_array_equal(counts, np.bincount(places))
        for found, chosen in zip(
            [*parts, masked], [x[:, 0] <= 0, [], x[:, 0] > 0, x[:, 1] > 0], strict=True
        ):
            np.testing.assert_array_equal(found, x[chosen])
    assert host_steps() == before[0] and compilations.value() - before[1] <= 4


def test_each_nan_is_distinct_and_zeros_are_one():
    found = tf.function(tf.unique)(tf.constant([np.nan, -0.0, 0.0, np.nan, 1, np.inf, np.inf]))
    assert found.idx.numpy().tolist() == [0, 1, 1, 2, 3, 4, 4]


@pytest.mark.parametrize(("dtype", "order"), [("f", 5), ("d", 37), ("d", 130)])
def test_factorisations_of_any_order_give_their_matrices_back(dtype, order):
    numbers = np.random.default_rng(0)
    a, b = (numbers.standard_normal((3, order, n)).astype(dtype) for n in (order, 11))
    spd, near = a @ a.mT + np.eye(order, dtype=dtype), {"atol": 1e-3 if dtype == "f" else 1e-8}

    @tf.function
    def f(a, b, spd):
        factor, solve = tf.linalg.cholesky(spd), tf.linalg.triangular_solve
        solutions = solve(factor, b), solve(factor, b[..., :1], adjoint=True), tf.linalg.solve(a, b)
        return factor, *solutions, *tf.linalg.lu(a), *tf.linalg.slogdet(a)

    factor, below, above, solved, lu, rows, *determinant = (x.numpy() for x in f(a, b, spd))
    np.testing.assert_allclose(factor, np.linalg.cholesky(spd), **near)
    for found, expected in ((factor @ below, b), (factor.mT @ above, b[..., :1]), (a @ solved, b)):
        np.testing.assert_allclose(found, expected, **near)
    product = (np.tril(lu, -1) + np.eye(order)) @ np.triu(lu)
    np.testing.assert_allclose(product, np.take_along_axis(a, rows[..., None], 1), **near)
    np.testing.assert_allclose(determinant, np.linalg.slogdet(a), **near)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_fourier_transforms_of_many_rows(kind, dtype):
    numbers = np.random.default_rng(0)
    for rows, length in [(37, 512), (16, 400), (9, 4), (21, 2 * 3 * 7 * 13)]:
        width = length // 2 + 1 if kind == "irfft" else length
        x = numbers.standard_normal((rows, width * (1 if kind == "rfft" else 2))).astype(dtype)
        x = x if kind == "rfft" else x.view(dtype.upper())
        assert fourier.serves(kind, length, rows)
        found, expected = fourier.transform(kind, x, length), getattr(np.fft, kind)(x, length)
        assert found.dtype == expected.dtype
        assert np.abs(found - expected).max() < 8 * np.finfo(dtype).eps * np.abs(expected).max()


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_fourier_transforms_of_long_rows_and_of_several_axes(kind, dtype):
    numbers = np.random.default_rng(0)
    for rank, shape in [(1, [100_000]), (1, [3, 3**9]), (2, [2, 110, 156]), (3, [21, 40, 42])]:
        lengths = shape[-rank:]
        width = shape[-1] // 2 + 1 if kind == "irfft" else shape[-1]
        x = numbers.standard_normal((*shape[:-1], width * (1 if kind == "rfft" else 2)), dtype)
        x = x if kind == "rfft" else x.view(dtype.upper())
        function = getattr(tf.signal, kind + f"{rank}d" * (rank > 1))
        found = function(tf.constant(x), *[lengths] * kind.endswith("rfft")).numpy()
        expected = getattr(np.fft, f"{kind}n")(x, lengths, range(-rank, 0))
        assert found.dtype == expected.dtype
        assert np.abs(found - expected).max() < 8 * np.finfo(dtype).eps * np.abs(expected).max()


def test_large_real_transforms_of_two_axes():
    x = np.random.default_rng(0).standard_normal((9, 62, 64), np.float32)
    spectrum = tf.signal.rfft2d(x)
    np.testing.assert_allclose(spectrum, np.fft.rfft2(x), atol=1e-3)
    np.testing.assert_allclose(tf.signal.irfft2d(spectrum), x, atol=1e-5)


def test_a_gather_inside_a_chain_of_rows():
    x = np.random.default_rng(0).standard_normal((512, 1000), np.float32)
    targets = np.argsort(-x)[np.arange(512), np.arange(512) % 10]
    hits = tf.function(tf.math.in_top_k)(targets, x, 5)
    np.testing.assert_array_equal(hits, np.arange(512) % 10 < 5)


def test_native_blocks_are_those_of_numpy(monkeypatch):
    stream, offsets = philox.Philox(2**63 + 5, 2**65 - 3), np.arange(40) ** 2
    found = []
    for calls in (-1, np.inf):
        monkeypatch.setattr(philox, "_CALLS_WORTH_COMPILING", calls)
        found.append(stream.blocks_at(offsets))
    np.testing.assert_array_equal(*found)
