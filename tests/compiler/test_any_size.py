"""One compiled form serves every size, with the bits that code for just that size gives."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import extents, statistics

NUMBERS = np.random.default_rng(0)
FILTER = tf.constant(NUMBERS.standard_normal((3, 4, 4, 4), np.float32))


def height(x):
    return tf.shape(x)[1]


def width(x):
    return tf.shape(x)[2]


def down_and_up(x):
    small = tf.nn.conv2d(tf.nn.conv2d(x, FILTER, 2, "SAME"), FILTER, 3, "SAME")
    small = tf.nn.depthwise_conv2d(small, FILTER[..., :1], [1, 2, 2, 1], "SAME")
    return tf.nn.conv2d_transpose(small, FILTER, tf.shape(small) * [1, 2, 2, 1], 2, "SAME")


def to_multiples(x):
    odd = tf.where(width(x) % 2 == 1, 1, 0)
    return tf.pad(x, [[0, 0], [0, -height(x) % 8], [odd, 0], [0, 0]], "REFLECT")


CASES = {
    "convolutions": down_and_up,
    "pools": lambda x: tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 3, 2, "SAME"), 2, 3, "SAME"),
    "filtered resize": lambda x: tf.image.resize(x, [20, 20], antialias=True),
    "crop or pad": lambda x: tf.image.resize_with_crop_or_pad(x[:, :60, ::2], 50, 30),
    "padding by remainders": to_multiples,
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_and_parities_split_no_variants(name):
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = CASES[name](x)
        return y, tape.gradient(y, x, y)

    general = tf.function(with_gradient, [tf.TensorSpec([2, None, None, 4])])
    sizes = [(70, 72), (64, 81), (45, 44), (58, 67), (49, 55), (83, 46), (47, 63)]
    counts = [tf.monitoring.compilations.get_cell(), tf.monitoring.host_steps.get_cell()]
    for number, size in enumerate(sizes):
        x = tf.constant(NUMBERS.standard_normal((2, *size, 4), np.float32))
        before = [count.value() for count in counts]
        results = general(x)
        assert number < 2 or [count.value() for count in counts] == before
    for found, fixed, eager in zip(
        results, tf.function(with_gradient)(x), with_gradient(x), strict=True
    ):
        np.testing.assert_array_equal(found, fixed)
        np.testing.assert_allclose(found, eager, atol=1e-4 * np.abs(eager).max())


def test_a_scale_far_below_that_of_the_sizes_still_gets_all_its_taps():
    def shrink(x, scale):
        return tf.raw_ops.ScaleAndTranslate(
            images=x, size=[30, 30], scale=scale, translation=[1.0, 2.0]
        )

    x, scale = NUMBERS.standard_normal((1, 30, 30, 2), np.float32), tf.constant([0.2, 1.5])
    np.testing.assert_allclose(tf.function(shrink)(x, scale), shrink(x, scale), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "padding", "groups"),
    [
        ((9, 16), (3, 16), 1, "VALID", 1),
        ((20, 7), (17, 2), 2, "VALID", 2),
        ((6, 9), (9, 12), 1, "SAME", 1),
    ],
)
def test_the_input_gradient_of_a_wide_filter_is_the_adjoint(shape, taps, stride, padding, groups):
    x = tf.constant(NUMBERS.standard_normal((2, *shape, 2 * groups)))
    filters = NUMBERS.standard_normal((*taps, 2, 6))
    upstream = NUMBERS.standard_normal((y := tf.nn.conv2d(x, filters, stride, padding)).shape)
    back = tf.function(tf.nn.conv2d_transpose)(upstream, filters, x.shape, stride, padding)
    np.testing.assert_allclose(np.sum(back * x), np.sum(y * upstream), rtol=1e-10)


def test_arithmetic_on_sizes_holds_for_every_value_and_records_no_guard():
    def formulas(a, b, larger, smaller):
        half = (a + 1) // 2
        needed = larger((half - 1) * 3 + 2 - b, 0)
        yield from ((half + 2) // 3, (2 * half + 1 - a) // 2, (a - 7) // 4, -a % 8, needed // 2)
        yield from (smaller(a, b) - larger(b, 5), (6 * a + 4 * b + 3) // 4, (a * b - half) // 3)

    extents.recording.guards = guards = {}
    try:
        symbols = extents.symbol("s0", 9), extents.symbol("s1", 4)
        sizes = list(formulas(*symbols, extents.greatest, extents.least))
    finally:
        extents.recording.guards = None
    assert not guards
    evaluate = extents.evaluator(sizes)
    for a, b in np.ndindex(30, 12):
        expected = list(formulas(a, b, max, min))
        assert evaluate({"s0": a, "s1": b}) == expected
        assert all(
            n >= 0 for n, size in zip(expected, sizes, strict=True) if extents.never_negative(size)
        )


@pytest.mark.parametrize(("size", "stride", "channels"), [(3, 1, 35), (5, 2, 16), (7, 1, 3)])
def test_depthwise_windows_have_the_same_bits_however_many_are_taken_at_once(
    size, stride, channels
):
    filters = NUMBERS.standard_normal((size, size, channels, 1), np.float32)

    def convolve(x):
        return tf.nn.depthwise_conv2d(x, filters, [1, stride, stride, 1], "VALID") + 1

    x = NUMBERS.standard_normal((2, 9, size + 13 * stride, channels), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[
        :, ::stride, ::stride
    ]
    whole = tf.function(convolve)(x).numpy()
    np.testing.assert_allclose(
        whole, np.einsum("bhwcij,ijc->bhwc", windows, filters[..., 0]) + 1, atol=2e-5
    )
    general = tf.function(convolve, [tf.TensorSpec([2, 9, None, channels])])
    for places in (13, 9, 2, 4):
        part = general(x[:, :, : size + (places - 1) * stride])
        np.testing.assert_array_equal(part, whole[:, :, :places])


def test_sequences_of_tokens_of_any_length_share_one_variant():
    table, weights = tf.random.stateless_normal([9, 2, 16], [1, 2]), tf.ones([2, 16, 256])

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def encode(ids):
        return tf.einsum("bthd,hdo->bto", tf.gather(table, ids), weights), tf.reduce_max(ids)

    before = statistics.counts["segments"]
    for shape in [(7, 84), (3, 9), (2, 40)]:
        assert encode(tf.ones(shape, tf.int32))[0].shape == (*shape, 256)
    assert statistics.counts["segments"] == before + 1


def test_all_and_any_of_parities():
    @tf.function(input_signature=[tf.TensorSpec([None, None, 1])])
    def even(x):
        each = tf.shape(x)[:2] % 2 == 0
        return tf.reduce_all(each), tf.reduce_any(each)

    found = [list(map(bool, even(tf.zeros([*size, 1])))) for size in [(2, 4), (3, 4), (3, 5)]]
    assert found == [[True, True], [False, True], [False, False]]
