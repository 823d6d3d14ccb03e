"""The ops of old models, which are written in other ops."""

import numpy as np
import pytest

import thinflow
from op_table import case, floats, ints, table_tests
from oracle import program_tests

LSTM = {
    "cs_prev": floats(2, 3),
    "h_prev": floats(2, 3, low=-1),
    "w": floats(7, 12, low=-1, high=1),
    "wci": floats(3),
    "wcf": floats(3, low=-1),
    "wco": floats(3, high=1),
    "b": floats(12),
}
GATES = ("i", "cs", "f", "o", "ci", "co", "cs_grad", "h_grad")
STEP = {name: floats(2, 3, low=0, high=1 - index / 20) for index, name in enumerate(GATES)}
GRU = {"x": floats(2, 4), "h_prev": floats(2, 3), "w_ru": floats(7, 6), "w_c": floats(7, 3)}
GRU |= {"b_ru": floats(6), "b_c": floats(3)}
GRU_GATES = {name: STEP[gate] for name, gate in zip(("r", "u", "c", "d_h"), GATES, strict=False)}

test_recurrent = table_tests(
    [
        case("LSTMBlockCell", x=floats(2, 4), **LSTM),
        case("LSTMBlockCell", x=floats(2, 4), **LSTM, use_peephole=True, cell_clip=0.5),
        case("LSTMBlockCell", x=floats(2, 5), **LSTM),
        case("LSTMBlockCellGrad", x=floats(2, 4), **LSTM, **STEP, use_peephole=True),
        case("LSTMBlockCellGrad", x=floats(2, 4), **LSTM, **STEP, use_peephole=False),
        case("BlockLSTM", seq_len_max=np.int64(5), x=floats(5, 2, 4), **LSTM, cell_clip=1.5),
        # TensorFlow differentiates it as if its gates had the first version's order.
        case("BlockLSTMV2", seq_len_max=np.int64(3), x=floats(3, 2, 4), **LSTM, gradient_order=0),
        case("GRUBlockCell", **GRU),
        case("GRUBlockCellGrad", **GRU, **GRU_GATES),
    ]
)


def short_sequence(tf, op):
    """TensorFlow leaves the gates past `seq_len_max` unset, so only the states are compared."""
    inputs = {name: tf.constant(each) for name, each in {"x": floats(4, 2, 4), **LSTM}.items()}
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        found = getattr(tf.raw_ops, op)(seq_len_max=2, use_peephole=True, **inputs)
        total = tf.reduce_sum(found.h * found.cs)
    gradients = tape.gradient(total, inputs)
    return found.h, found.cs, {**gradients, "x": gradients["x"][:2]}


test_short_sequences = program_tests([lambda tf: short_sequence(tf, "BlockLSTM")])


def test_the_second_block_lstm_has_the_gradient_of_the_first_with_its_gates_exchanged():
    inputs = {
        name: thinflow.constant(each) for name, each in {"x": floats(4, 2, 4), **LSTM}.items()
    }
    order, fixed = np.r_[:3, 6:9, 3:6, 9:12], {"seq_len_max": 3, "use_peephole": True}
    with thinflow.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        exchanged = {name: thinflow.gather(inputs[name], order, axis=-1) for name in "wb"}
        first = thinflow.raw_ops.BlockLSTM(
            **inputs | exchanged, **fixed, forget_bias=0, cell_clip=0
        )
        second = thinflow.raw_ops.BlockLSTMV2(**inputs, **fixed)
    expected, found = (tape.gradient([each.h, each.cs], inputs) for each in (first, second))
    for name in inputs:
        dense = thinflow.convert_to_tensor(expected[name])
        np.testing.assert_allclose(found[name], dense, atol=1e-5, err_msg=name)


# The Fourier transform of a spectrogram and the modulus of its result are complex.
FOURIER = {"host_steps": 2, "gradient_order": 0}
test_audio = table_tests(
    [
        case("AudioSpectrogram", input=floats(90, 2), window_size=24, stride=7, **FOURIER),
        case(
            "AudioSpectrogram",
            input=floats(40, 1),
            window_size=16,
            stride=20,
            magnitude_squared=True,
            **FOURIER,
        ),
        case("AudioSpectrogram", input=floats(5, 1), window_size=8, stride=2, **FOURIER),
        case("Mfcc", spectrogram=floats(2, 3, 257, low=0), sample_rate=16000),
        case(
            "Mfcc",
            spectrogram=floats(1, 2, 33, low=0),
            sample_rate=8000,
            lower_frequency_limit=300.0,
            upper_frequency_limit=3000.0,
            filterbank_channel_count=30,
            dct_coefficient_count=7,
        ),
    ]
)

IMAGES, WINDOW = floats(2, 5, 6, 2), {"strides": [1, 1, 2, 1], "padding": "SAME"}
MIRRORED = {"paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "filter": floats(3, 3, 2, 4), **WINDOW}
GLIMPSE = {"input": IMAGES, "size": [2, 2], "gradient_order": 0, "host_steps": 1}
test_assorted = table_tests(
    [
        case("ToBool", input=0.0),
        case("ToBool", input=[0, 0]),
        case("ToBool", input=np.zeros([0, 2], "int32")),
        case("DeviceIndex", device_names=["GPU", "CPU"]),
        case("DeviceIndex", device_names=["GPU", "TPU"]),
        case("Conv", input=IMAGES, filter=floats(2, 3, 2, 4), **WINDOW),
        case(
            "Conv", input=floats(2, 3, 4, 4, 2), filter=floats(2, 2, 2, 1), batch_dims=2, **WINDOW
        ),
        case(
            "Conv",
            input=floats(1, 3, 4, 4, 2),
            filter=floats(2, 2, 2, 2, 3),
            strides=[1] * 5,
            padding="VALID",
        ),
        case("FusedPadConv2D", input=IMAGES[:1], mode="REFLECT", **MIRRORED),
        # TensorFlow gives every image of a batch the result of the first.
        case(
            "FusedResizeAndPadConv2D", input=IMAGES[:1], size=[7, 4], mode="SYMMETRIC", **MIRRORED
        ),
        case("DataFormatDimMap", x=[[0, 3], [-1, -3]]),
        case("DataFormatDimMap", x=[4, 1], src_format="NDHWC", dst_format="NCDHW"),
        case("DataFormatVecPermute", x=[5, 6, 7, 8], host_steps=1),
        case("DataFormatVecPermute", x=ints(2, 2), dst_format="NCWH", host_steps=1),
        case("InplaceUpdate", x=floats(4, 2), i=[3, 0], v=floats(2, 2)),
        case("InplaceAdd", x=floats(4, 2), i=[1, 1, -1], v=floats(3, 2)),
        case("InplaceSub", x=ints(4), i=[2], v=[7]),
        case("SparseMatMul", a=floats(3, 2), b=floats(4, 2), transpose_b=True, a_is_sparse=True),
        case("ExtractGlimpse", offsets=[[0.1, -0.2], [0.0, 0.3]], **GLIMPSE),
        case(
            "ExtractGlimpse",
            offsets=[[1.0, 2], [3, 3]],
            centered=False,
            normalized=False,
            **GLIMPSE,
        ),
        case("ExtractGlimpse", offsets=[[0.4, 0.5], [0.6, 0.3]], centered=False, **GLIMPSE),
        case("ExtractGlimpse", offsets=[[1.0, -1], [0, 2]], normalized=False, **GLIMPSE),
        case(
            "QuantizeAndDequantizeV3", input=floats(3, 4), input_min=-1.0, input_max=0.7, num_bits=4
        ),
    ]
)


def levels(tf, dtype, *shape):
    limits = np.iinfo(dtype[1:])
    return tf.bitcast(ints(*shape, dtype=dtype[1:], low=limits.min, high=limits.max), dtype)


def both_ways(tf, compute):
    """Eagerly and compiled, with quantized results as plain integers."""

    def plain():
        found = tf.nest.flatten(compute())
        return [tf.bitcast(x, x.dtype.name[1:]) if x.dtype.is_quantized else x for x in found]

    return plain(), tf.function(plain, autograph=False)()


def round_trip(dtype, mode, **options):
    def program(tf):
        low, high = ([-1.0, 0.5, -3.0], [2.0, 1.5, 0.0]) if "axis" in options else (-1.3, 1.7)

        def compute():
            found = tf.quantization.quantize(
                tf.constant(floats(4, 3)), low, high, dtype, mode, **options
            )
            return found, tf.quantization.dequantize(*found, mode, **options)

        return both_ways(tf, compute)

    program.__name__ = f"{dtype}_{mode}_{'_'.join(options)}"
    return program


def layer(op, **given):
    """A program for an op, in whose inputs a tuple stands for random levels."""

    def program(tf):
        inputs = {k: levels(tf, *v) if isinstance(v, tuple) else v for k, v in given.items()}
        return both_ways(tf, lambda: getattr(tf.raw_ops, op)(**inputs))

    program.__name__ = op
    return program


def ends(**ranges):
    return {f"{end}_{k}": v[i] for k, v in ranges.items() for i, end in enumerate(("min", "max"))}


def joined(tf):
    parts = [levels(tf, "quint8", 2, 3), levels(tf, "quint8", 2, 1), levels(tf, "quint8", 2, 2)]
    lows, highs = [-1.0, -2.0, 0.5], [1.0, 4.0, 2.0]
    return both_ways(tf, lambda: tf.quantization.quantized_concat(1, parts, lows, highs))


def gradient_functions(tf):
    q, x, upstream = tf.quantization, floats(3, 2), floats(3, 2, low=0)
    return (
        q.quantize_and_dequantize(x, -1, 1, num_bits=3, range_given=True),
        q.fake_quant_with_min_max_args_gradient(upstream, x, -1, 1),
        q.fake_quant_with_min_max_vars_gradient(upstream, x, -1, 0.5),
        q.fake_quant_with_min_max_vars_per_channel_gradient(upstream, x, [-1, 0], [1, 1]),
    )


PIXELS = ("quint8", 1, 5, 4, 2)
POOL = {"input": PIXELS, "ksize": [1, 2, 3, 1], **WINDOW, **ends(input=(-1.0, 3.0))}
WIDE = {"input": ("qint32", 3, 4), "input_min": -20.0, "input_max": 20.0}
test_quantized = program_tests(
    [
        *(joined, gradient_functions),
        *(
            round_trip(dtype, mode)
            for dtype in ("quint8", "qint8", "qint16")
            for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        ),
        round_trip("qint8", "SCALED", narrow_range=True, axis=1),
        round_trip("quint8", "MIN_COMBINED", axis=-1),
        lambda tf: tf.quantization.quantize(
            [0.5, 1.5], -127, 127, "qint8", "SCALED", "HALF_TO_EVEN"
        ),
        lambda tf: tf.quantization.quantize([0.0], 1, -1, tf.quint8),
        lambda tf: tf.quantization.quantize([0.0], 0, 0, tf.quint8),
        layer("Dequantize", input=("qint32", 5), min_range=-3.0, max_range=3.0, mode="MIN_FIRST"),
        layer(
            "QuantizedMatMul",
            a=("quint8", 3, 4),
            b=("quint8", 2, 4),
            transpose_b=True,
            **ends(a=(-1.0, 2.0), b=(-0.3, 0.4)),
        ),
        layer(
            "QuantizedConv2D",
            input=PIXELS,
            filter=("quint8", 2, 3, 2, 3),
            strides=[1, 2, 2, 1],
            padding="SAME",
            **ends(input=(-1.0, 2.0), filter=(-0.3, 0.4)),
        ),
        layer(
            "QuantizedMul", x=("quint8", 3, 4), y=("quint8", 4), **ends(x=(-1.0, 2.0), y=(0.0, 0.4))
        ),
        layer("QuantizedRelu", features=PIXELS, **ends(features=(-3.0, 9.0))),
        layer("QuantizedRelu6", features=PIXELS, **ends(features=(-3.0, 9.0))),
        layer("QuantizedMaxPool", **POOL),
        layer("QuantizedAvgPool", **POOL),
        layer("QuantizedReshape", tensor=PIXELS, shape=[-1, 8], input_min=0.0, input_max=1.0),
        layer("RequantizationRange", **WIDE),
        layer("QuantizeDownAndShrinkRange", out_type="quint8", **WIDE),
        layer(
            "Requantize",
            out_type="quint8",
            requested_output_min=-7.0,
            requested_output_max=11.0,
            **WIDE,
        ),
    ]
)
test_quantized_sums = program_tests(
    [
        layer(
            "QuantizedAdd", x=("quint8", 3, 4), y=("quint8", 4), **ends(x=(-1.0, 2.0), y=(0.0, 0.4))
        ),
        layer(
            "QuantizedBiasAdd",
            input=("quint8", 3, 4),
            bias=("quint8", 4),
            out_type="qint32",
            **ends(input=(-1.0, 2.0), bias=(0.0, 0.4)),
        ),
    ],
    tolerance=128,
    reason="TensorFlow rounds an input's step to whole 32-bit levels, and takes up to 255 steps.",
)
test_quantized_resizing = program_tests(
    [layer("QuantizedResizeBilinear", images=PIXELS, size=[7, 6], min=0.0, max=255.0)],
    tolerance=2,
    reason="TensorFlow's weights have 7 bits, so each is off by up to 1/128 of 255 levels.",
)


def test_ops_that_tensorflow_no_longer_runs():
    ops, x = thinflow.raw_ops, floats(2, 3, 3, 2)
    means = x.mean((1, 2), keepdims=True)
    found = ops.AdjustContrast(images=x, contrast_factor=2, min_value=-1, max_value=1)
    np.testing.assert_allclose(found, np.clip((x - means) * 2 + means, -1, 1), atol=1e-6)
    moments = {"m": [1, 2], "v": [3, 8], "beta": [5, 6], "gamma": [2, 3], "variance_epsilon": 1}
    found = ops.BatchNormWithGlobalNormalization(t=x, scale_after_normalization=True, **moments)
    np.testing.assert_allclose(found, x + [4, 4], atol=1e-6)
    found = ops.QuantizeAndDequantize(input=[-1.0, 0.3, 0.8], num_bits=3)
    np.testing.assert_allclose(found, np.array([-4, 1, 3]) * 0.8 / 3, 1e-6)
    np.testing.assert_array_equal(ops.ParallelConcat(values=[[1], [2]], shape=[2]), [1, 2])
    assert ops.FakeParam(dtype="float32", shape=[2, None]).shape == (2, 0)
    features = thinflow.bitcast(np.uint8([0, 100, 255]), "quint8")
    found = ops.QuantizedReluX(features=features, max_value=150, **ends(features=(-10, 245)))
    np.testing.assert_array_equal(thinflow.bitcast(found[0], "uint8"), [10, 100, 160])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def recur(mode, x, h, c, matrices, biases):
    """One direction of one sequence, by the formulas of cuDNN's manual."""
    count, outputs = len(biases) // 2, []
    for row in x:
        a = [matrices[k] @ row + biases[k] for k in range(count)]
        b = [matrices[k] @ h + biases[k] for k in range(count, 2 * count)]
        if mode == "lstm":
            c = sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
            h = matrices[8] @ h if matrices[8:] else h
        elif mode == "gru":
            update = sigmoid(a[1] + b[1])
            h = (1 - update) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + update * h
        else:
            h = np.tanh(a[0] + b[0]) if mode == "rnn_tanh" else np.maximum(a[0] + b[0], 0)
        outputs.append(h)
    return np.array(outputs), h, c


@pytest.mark.parametrize(
    ("mode", "projection"), [("lstm", 0), ("lstm", 2), ("gru", 0), ("rnn_tanh", 0), ("rnn_relu", 0)]
)
def test_two_bidirectional_cudnn_layers(mode, projection):
    ops, width, lengths = thinflow.raw_ops, projection or 3, [4, 2]
    model = {"rnn_mode": mode, "direction": "bidirectional", "num_proj": projection}
    model_sizes = {"num_layers": 2, "num_units": 3, "input_size": 5, **model}
    (size,) = ops.CudnnRNNParamsSize(T="float64", S="int32", **model_sizes).numpy()
    params, count = floats(size, dtype="float64") / 2, 2 * {"lstm": 4, "gru": 3}.get(mode, 1)
    each = count + bool(projection)
    matrices, biases = ops.CudnnRNNParamsToCanonicalV2(
        params=params, num_params_weights=4 * each, num_params_biases=4 * count, **model_sizes
    )
    joined = ops.CudnnRNNCanonicalToParamsV2(weights=matrices, biases=biases, **model_sizes)
    np.testing.assert_array_equal(joined, params)
    x, h, c = (floats(*shape, dtype="float64") for shape in ([2, 4, 5], [2, 4, width], [2, 4, 3]))

    def run(x, h, c, params):
        inputs = {"input": x, "input_h": h, "input_c": c, "params": params}
        return ops.CudnnRNNV3(**inputs, sequence_lengths=lengths, time_major=False, **model)[:3]

    specs = [thinflow.TensorSpec([None, *a.shape[1:]], "float64") for a in (x, h, c, params)]
    for found in (run(x, h, c, params), thinflow.function(run, specs)(x, h, c, params)):
        for row, length in enumerate(lengths):
            steps = x[row, :length]
            for layer in (0, 2):
                ways = []
                for k, way in ((layer, 1), (layer + 1, -1)):
                    own = (
                        [m.numpy() for m in matrices[k * each :][:each]],
                        [b.numpy() for b in biases[k * count :][:count]],
                    )
                    outputs, *last = recur(mode, steps[::way], h[row, k], c[row, k], *own)
                    ways.append(outputs[::way])
                    for ours, expected in zip(found[1 : 2 + (mode == "lstm")], last, strict=False):
                        np.testing.assert_allclose(ours[row, k], expected, atol=1e-9)
                steps = np.concatenate(ways, 1)
            np.testing.assert_allclose(
                found[0][row], np.pad(steps, [(0, 4 - length), (0, 0)]), atol=1e-9
            )


def test_the_cudnn_code_of_keras_agrees_with_its_layers(run_script):
    source = """
        import keras, numpy as np, tensorflow as tf
        from keras.src.backend.tensorflow import rnn

        tf.sysconfig.get_build_info = lambda: {"is_cuda_build": True, "is_rocm_build": False}
        x = tf.random.normal([3, 5, 4], seed=1)
        lstm, gru = (keras.layers.LSTM, rnn._cudnn_lstm, 2), (keras.layers.GRU, rnn._cudnn_gru, 1)
        for kind, cudnn, count in (lstm, gru):
            layer = kind(6, return_sequences=True, bias_initializer="random_normal")
            states = [tf.random.normal([3, 6], seed=2 + i) for i in range(count)]
            with tf.GradientTape(persistent=True) as tape:
                plain = layer(x, initial_state=states)
                weights = [tf.convert_to_tensor(each) for each in layer.weights]
                fused = cudnn(x, *states, *weights, None, False, False, True)[1]
            sources = [each.value for each in layer.weights]
            for a, b in zip(*([y, *tape.gradient(y, sources)] for y in (plain, fused))):
                np.testing.assert_allclose(a, b, atol=1e-4)
    """
    run_script(source)


def test_box_proposals():
    """TensorFlow has this op only for GPUs."""
    anchors = [[[0, 0, 10, 10, 0, 0, 10, 11], [20, 20, 40, 30, 5, 5, 7, 30]]]
    deltas = np.zeros([1, 1, 2, 8], np.float32)
    deltas[0, 0, 1, :4] = 0.5, 0, 0, np.log(2)
    scores, images = [[[[0.5, 0.25], [0.75, 1.0]]]], [[45, 50, 1, 0, 0]]
    for wrap in (lambda function: function, thinflow.function):
        boxes, chances = wrap(thinflow.image.generate_bounding_box_proposals)(
            scores, deltas, images, anchors, min_size=4, post_nms_topn=3
        )
        np.testing.assert_allclose(boxes, [[[30, 15, 45, 35], [0, 0, 10, 10], [0] * 4]], atol=1e-5)
        np.testing.assert_array_equal(chances, [[0.75, 0.5, 0]])
