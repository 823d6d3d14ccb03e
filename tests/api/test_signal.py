"""`tf.signal`, against TensorFlow."""

import numpy as np
import pytest
import scipy.fft

import thinflow
from oracle import assert_same_outcome, floats, program_tests

SOUND = floats(2, 50)
WAVES = floats(3, 4, 5, dtype="complex64")

TRANSFORMS = [
    lambda s, x: [s.frame(x, 8, 3), s.frame(x, 8, 12, True, 7.0), s.frame(x, 1, 1, axis=0)],
    lambda s, x: [s.overlap_and_add(x, step) for step in (7, 50, 60)],
    lambda s, x: [abs(s.stft(x, 12, 5)), abs(s.stft(x, 16, 8, 16, None, True))],
    lambda s, x: s.inverse_stft(s.stft(x, 12, 4), 12, 4, None, s.inverse_stft_window_fn(4)),
    lambda s, x: [s.irfft(s.rfft(x)), s.irfft(s.rfft(x, [64]), [70])],
    lambda s, x: s.irfft2d(s.rfft2d(x, [3, 50])),
    lambda s, x: [s.dct(x, 1), *(s.dct(x, t, norm=n) for t in (2, 3, 4) for n in (None, "ortho"))],
    lambda s, x: [s.idct(x, 2, 60), s.dct(x, 3, 20)],
    lambda s, x: [s.mdct(x, 8, None, True), s.inverse_mdct(s.mdct(x, 8))],
    lambda s, x: [s.mfccs_from_log_mel_spectrograms(x), s.fftshift(x), s.ifftshift(x[:, 1:], -1)],
]


@pytest.mark.parametrize("shape", ["eager", [2, 50], [None, None]])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_values_and_gradients(transform, shape):
    def program(tf):
        def run(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                results = tf.nest.flatten(transform(tf.signal, x))
                loss = sum(tf.reduce_sum(result**2) for result in results)
            return (
                results,
                tape.gradient(loss, x),
                shape == [2, 50] and [r.shape.as_list() for r in results],
            )

        if shape != "eager":
            run = tf.function(run, input_signature=[tf.TensorSpec(shape)], autograph=False)
        return run(tf.constant(SOUND))

    assert_same_outcome(program)


test_programs = program_tests(
    [
        lambda tf: [tf.signal.hann_window(n, p) for n in (1, 6, 7) for p in (True, False)],
        lambda tf: [tf.signal.hamming_window(8, dtype=tf.float64), tf.signal.vorbis_window(8)],
        lambda tf: [tf.signal.kaiser_window(9, 5.0), tf.signal.kaiser_bessel_derived_window(8)],
        lambda tf: tf.signal.linear_to_mel_weight_matrix(8, 33, 16000, 0.0, 8000.0, tf.float64),
        lambda tf: tf.signal.linear_to_mel_weight_matrix(upper_edge_hertz=5000.0),
        lambda tf: tf.signal.frame(SOUND, 60, 5),
        lambda tf: tf.signal.rfft([1, 2, 3]),
        lambda tf: tf.signal.dct(SOUND, 5),
    ]
)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_any_axes_as_numpy(norm):
    """TensorFlow has these transforms only on a GPU."""
    for kind, x in (("fft", WAVES), ("ifft", WAVES), ("rfft", WAVES.real), ("irfft", WAVES)):
        ours, theirs = getattr(thinflow.signal, f"{kind}nd"), getattr(np.fft, f"{kind}n")
        np.testing.assert_allclose(ours(x, norm=norm), theirs(x, norm=norm), atol=2e-5)
        given = [4, 6], [0, 2], norm
        np.testing.assert_allclose(ours(x, *given), theirs(x, *given), atol=2e-5)


@pytest.mark.parametrize("kind", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cosine_transform_has_the_same_bits_whether_or_not_its_length_is_known(kind, dtype):
    def transform(x):
        return thinflow.signal.dct(x, kind, norm="ortho")

    general = thinflow.function(transform, [thinflow.TensorSpec([None, None], dtype)])
    for length in (5, 80, 300):
        x = np.random.default_rng(0).standard_normal((3, length), dtype)
        np.testing.assert_array_equal(general(x), thinflow.function(transform)(x))
        expected = scipy.fft.dct(x.astype("float64"), kind, norm="ortho")
        np.testing.assert_allclose(general(x), expected, 0, 16 * np.finfo(dtype).eps)


def test_a_function_keeps_the_precision_of_an_array():
    x = np.arange(5) / 3 + 1j
    np.testing.assert_allclose(
        thinflow.function(lambda: thinflow.signal.fft(x))(), np.fft.fft(x), 1e-14
    )
