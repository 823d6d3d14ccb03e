"""A depthwise convolution runs in bands with its neighbours, which changes no bit."""

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler import statistics
from thinflow.compiler.blocks import bands
from thinflow.runtime.profiling import Recorder


def normal(*shape):
    return tf.constant(np.random.default_rng(shape).standard_normal(shape, "f") / 2)


def pointwise(x, outputs):
    return tf.nn.conv2d(x, normal(1, 1, x.shape[-1], outputs), 1, "SAME") + normal(outputs)


def depthwise(x, size=3, stride=1, padding="SAME", dilation=1):
    filters, strides = normal(size, size, x.shape[-1], 1), [1, stride, stride, 1]
    return tf.nn.depthwise_conv2d(x, filters, strides, padding, dilations=[dilation] * 2)


def inverted(x, **window):
    return pointwise(tf.nn.relu6(depthwise(tf.nn.relu6(pointwise(x, 20)), **window)), 4)


def excited(x):
    wide = tf.nn.silu(depthwise(tf.nn.silu(pointwise(x, 20))))
    gate = pointwise(tf.nn.relu(pointwise(tf.reduce_mean(wide, [1, 2], keepdims=True), 3)), 20)
    return pointwise(wide * tf.sigmoid(gate), 4)


NETWORKS = {
    "residual": lambda x: x + inverted(x),
    "strided": lambda x: inverted(x, size=5, stride=2),
    "unpadded": lambda x: inverted(x, padding="VALID"),
    "dilated": lambda x: inverted(x, dilation=2),
    "two": lambda x: inverted(x + inverted(x), stride=2),
    "separable": lambda x: pointwise(depthwise(tf.nn.relu(pointwise(depthwise(x), 8))), 8),
    "excited": excited,
}


def run(monkeypatch, function, x, band_bytes, signature=None):
    monkeypatch.setattr(bands, "_BAND_BYTES", band_bytes)
    monkeypatch.setattr(bands, "_ROWS_FOR_EACH_SHARED", 2)
    before = statistics.counts["layers in bands"]
    compiled = tf.function(function, signature)
    return compiled(x).numpy(), statistics.counts["layers in bands"] - before, compiled


@pytest.mark.parametrize(("batch", "band_bytes"), [(1, 500), (3, 500), (23, 30_000)])
@pytest.mark.parametrize("name", NETWORKS)
def test_bands_give_the_bits_of_whole_layers(name, batch, band_bytes, monkeypatch):
    monkeypatch.setattr("thinflow.compiler.cpu.assembly.planned_threads", lambda: 2)
    x = normal(batch, 37, 11, 4)
    whole, none, _ = run(monkeypatch, NETWORKS[name], x, 1 << 30)
    found, count, _ = run(monkeypatch, NETWORKS[name], x, band_bytes)
    assert (none, bool(count)) == (0, (name, batch) != ("excited", 1))
    np.testing.assert_array_equal(found, whole)
    np.testing.assert_allclose(found, NETWORKS[name](x), rtol=1e-4, atol=1e-4)


def test_one_variant_serves_other_batches_and_heights(monkeypatch):
    network, signature = NETWORKS["residual"], [tf.TensorSpec([None, None, 11, 4])]
    _, count, general = run(monkeypatch, network, normal(3, 37, 11, 4), 500, signature)
    assert count == 1
    for batch, height in ((2, 50), (5, 3), (4, 23)):
        x = normal(batch, height, 11, 4)
        np.testing.assert_array_equal(general(x), run(monkeypatch, network, x, 1 << 30)[0])


def test_a_layer_that_others_use_too_stays_whole(monkeypatch):
    def both(x):
        wide = depthwise(x)
        return tf.concat([pointwise(wide, 4), wide], -1)

    assert run(monkeypatch, both, normal(3, 37, 11, 4), 500)[1] == 0


def test_an_excitation_scales_the_filter_and_not_the_images():
    x = normal(2, 12, 12, 4)
    with Recorder() as recorder:
        tf.function(excited)(x)
    assert not [e for e in recorder.entries.values() if (e.kind, e.detail) == ("map", "2x12x12x20")]
