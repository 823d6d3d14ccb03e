"""Conversions for `test_lite.py`, which runs them in one process that has no real TensorFlow.

Each case compares LiteRT's interpreter with thinflow. What went wrong goes to `faults.json`.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

CASES = {}
RANDOM = np.random.default_rng(0)


def case(function):
    CASES[function.__name__] = function
    return function


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def interpret(tf, content, key=None, /, **inputs):
    runner = tf.lite.Interpreter(model_content=content).get_signature_runner(key)
    return runner(**{name: np.asarray(each) for name, each in inputs.items()})


def operators(content):
    from thinflow.mobile.files import LiteModel

    Path("counted.tflite").write_bytes(content)
    return LiteModel("counted.tflite").operators()


def convert(converter, **settings):
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return converter.convert()


def check_function(tf, function, shape, *sizes, dtype="float32"):
    """Converts it for `shape`, whose open sizes then take each of `sizes` in turn."""
    concrete = tf.function(lambda x: function(x)).get_concrete_function(tf.TensorSpec(shape, dtype))
    content = tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()
    for open_sizes in sizes or [(1,), (5,)]:
        remaining = iter(open_sizes)
        x = (3 * normal(*(size or next(remaining) for size in shape))).astype(dtype)
        found = interpret(tf, content, x=x)
        for index, expected in enumerate(tf.nest.flatten(concrete(tf.constant(x)))):
            ours = found[f"output_{index}"]
            np.testing.assert_allclose(ours, expected, 1e-4, 1e-4, strict=True, err_msg=str(index))
    return operators(content)


def check_model(tf, model, *batches):
    content = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    for x in batches:
        (found,) = interpret(tf, content, **{model.inputs[0].name: x}).values()
        np.testing.assert_allclose(found, model(x), 1e-4, 1e-4)
    return operators(content)


def image_model(tf, size=12):
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input((size, size, 3)),
            layers.Conv2D(16, 3, 2, "same", activation="relu"),
            layers.DepthwiseConv2D(3, depth_multiplier=2),
            layers.BatchNormalization(moving_mean_initializer="random_normal"),
            layers.ReLU(6.0),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 1),
            layers.GlobalAveragePooling2D(),
            layers.Dropout(0.5),
            layers.Dense(128, "tanh"),
            layers.Dense(10, "softmax"),
        ]
    )


@case
def layers_arrive_fused(tf):
    found = check_model(tf, image_model(tf), normal(1, 12, 12, 3), normal(7, 12, 12, 3))
    convolutions = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 1, "MAX_POOL_2D": 1, "MEAN": 1}
    assert found == {**convolutions, "FULLY_CONNECTED": 2, "TANH": 1, "SOFTMAX": 1}, found


@case
def images_of_any_size(tf):
    check_model(tf, image_model(tf, None), normal(1, 12, 12, 3), normal(2, 17, 30, 3))


@case
def a_decoder(tf):
    layers = tf.keras.layers
    steps = [
        layers.Conv2DTranspose(4, 3, 2, "same", activation="elu"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.ZeroPadding2D(),
        layers.Conv2D(4, 3, dilation_rate=2, groups=2, activation="leaky_relu"),
        layers.AveragePooling2D(3, 2, "same"),
        layers.UpSampling2D(),
        layers.Reshape((-1, 4)),
        layers.Conv1D(3, 2, padding="causal", activation="sigmoid"),
    ]
    model = tf.keras.Sequential([tf.keras.Input((3, 4, 2)), *steps])
    assert "TRANSPOSE_CONV" in check_model(tf, model, normal(1, 3, 4, 2), normal(3, 3, 4, 2))


@case
def attention_over_any_length(tf):
    layers, ids = tf.keras.layers, tf.keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 8)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    model = tf.keras.Model(ids, layers.Dense(5, "gelu")(x))
    batches = (RANDOM.integers(0, 20, shape, "int32") for shape in ([1, 1], [3, 7]))
    assert {"GELU", "SOFTMAX", "EMBEDDING_LOOKUP"} <= check_model(tf, model, *batches).keys()


@case
def recurrent_layers(tf):
    layers = tf.keras.layers
    for length in (6, None):
        steps = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(3)]
        model = tf.keras.Sequential([tf.keras.Input((length, 2)), *steps])
        assert check_model(tf, model, normal(1, 6, 2), normal(3, length or 9, 2))["WHILE"] == 3


@case
def loops_and_branches(tf):
    def function(x):
        while tf.reduce_sum(tf.abs(x)) > 1:
            x = x * 0.5 if tf.reduce_max(x) > 1 else tf.math.erfc(x) * x * 0.25
        return x, -x if x[0, 0] > 0 else x * x, tf.scan(lambda total, row: tf.tanh(total) + row, x)

    check_function(tf, function, [None, 3], (2,), (5,))


@case
def arithmetic(tf):
    def function(x):
        names = "expm1 erf erfc tan atan sinh cosh asinh softplus sign round floor square"
        small, m = tf.tanh(x) * 0.9, tf.math
        results = [getattr(m, name)(x) for name in names.split()]
        results += [x // 1.5, x % 1.5, m.rsqrt(x * x + 1)]
        results += [
            m.asin(small),
            m.acos(small),
            m.atanh(small),
            m.log1p(small),
            m.acosh(x * x + 1),
        ]
        return results, tf.nn.log_softmax(x), tf.where((x > 0) & ~(x > 1), x, 2.0), tf.nn.selu(x)

    check_function(tf, function, [None, 4])


@case
def shapes_and_positions(tf):
    def function(x):
        count = tf.shape(x)[0]
        return (
            *(x[:, ::-2], x[:, -1], tf.transpose(x), tf.reshape(x, [count * 2, 3]), x, x),
            *(tf.tile(x, [2, 1]), tf.pad(x, [[1, 0], [0, 2]], constant_values=3), tf.range(count)),
            *(tf.argmax(x, 1), *tf.math.top_k(x, 2), tf.sort(x), tf.cumsum(x, 1), tf.shape(x)),
            tf.one_hot(tf.argmin(x, 1), 6) + tf.cast(count, "float32"),
            tf.gather(x, [5, 0], axis=1) @ tf.ones([2, 3]),
            tf.math.unsorted_segment_sum(tf.transpose(x), [0, 2, -1, 2, 0, 1], 3),
            tf.tensor_scatter_nd_update(tf.transpose(x), [[4], [1]], tf.transpose(x)[:2]),
            tf.einsum("bi,bj->ij", x, x),
            tf.reduce_prod(x, 1) + tf.reduce_min(x),
        )

    check_function(tf, function, [None, 6])


@case
def several_signatures(tf):
    model = tf.Module()
    model.table = tf.Variable(normal(40, 50))
    spec = tf.TensorSpec([None, 40])
    model.encode = tf.function(
        lambda x: {"code": x @ model.table, "size": tf.norm(x, axis=1)}, [spec]
    )
    model.score = tf.function(lambda x, y: tf.reduce_sum((x - y) @ model.table, 1), [spec, spec])
    tf.saved_model.save(model, "model", {"encode": model.encode, "score": model.score})
    converter, x, y = (
        tf.lite.TFLiteConverter.from_saved_model("model"),
        normal(3, 40),
        normal(3, 40),
    )
    content = converter.convert()
    assert len(content) < 1.5 * 4 * 40 * 50  # They share their weights.
    for name, expected in model.encode(x).items():
        np.testing.assert_allclose(interpret(tf, content, "encode", x=x)[name], expected, atol=1e-4)
    found = interpret(tf, content, "score", x=x, y=y)["output_0"]
    np.testing.assert_allclose(found, model.score(x, y), atol=1e-3)
    samples = [("encode", {"x": x}), ("score", {"y": y, "x": x})]
    content = convert(converter, optimizations=["DEFAULT"], representative_dataset=lambda: samples)
    np.testing.assert_allclose(
        interpret(tf, content, "encode", x=x)["code"], x @ model.table, atol=0.5
    )
    only = tf.lite.TFLiteConverter.from_saved_model("model", ["score"]).convert()
    assert list(tf.lite.Interpreter(model_content=only).get_signature_list()) == ["score"]


@case
def quantization(tf):
    from thinflow.mobile.files import LiteModel

    model, x, sets = image_model(tf), normal(16, 12, 12, 3), tf.lite.OpsSet
    plain = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    calibrated = {"representative_dataset": lambda: ([image[None]] for image in x)}
    wide = [sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
    for dtype, share, error, settings in (
        ("float32", 0.65, 1e-3, {"supported_types": [tf.float16]}),
        ("float32", 0.5, 2e-2, {}),
        ("float32", 0.5, 2e-2, calibrated),
        ("int8", 0.5, 2e-2, {**calibrated, "supported_ops": [sets.TFLITE_BUILTINS_INT8]}),
        ("uint8", 0.5, 2e-2, calibrated),
        ("int16", 0.55, 1e-2, {**calibrated, "supported_ops": wide}),
    ):
        ends = {"inference_input_type": dtype, "inference_output_type": dtype}
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        content = convert(converter, optimizations=[tf.lite.Optimize.DEFAULT], **ends, **settings)
        assert len(content) < share * len(plain), (dtype, len(content), len(plain))
        Path(f"{dtype}.tflite").write_bytes(content)
        (function,) = LiteModel(f"{dtype}.tflite").signatures.values()
        assert {
            end.stored.dtype.name for end in (*function.inputs.values(), *function.outputs.values())
        } == {dtype}
        (found,) = function(dict.fromkeys(function.inputs, x)).values()
        np.testing.assert_allclose(found, model(x), atol=error)


@case
def what_cannot_convert_is_named(tf):
    counter = tf.Variable(0.0)
    for function, words in (
        (lambda x: tf.linalg.svd(x)[0], r"\(Svd\), made at .*programs.py:\d+"),
        (lambda x: tf.math.lgamma(x), r"\(Lgamma\), made at .*programs.py:\d+"),
        (lambda x: x[x > 0], "Where"),
        (lambda x: x + counter.assign_add(1), "AssignAddVariableOp.*changes state"),
        (lambda x: tf.cast(tf.sin(tf.cast(x, "float64")), "float32"), r"made at .*programs.py"),
        (lambda x: tf.stack(tf.unstack(x, 4)), "Unpack.*leaves open"),
    ):
        with pytest.raises(Exception, match=words):
            check_function(tf, function, [None, 3])


@case
def checks_are_left_out(tf):
    def function(x):
        tf.debugging.assert_less(x, 100)
        return tf.gather(tf.constant([[1, 2], [3, 4]]), tf.abs(x) % 2)

    assert check_function(tf, function, [None], dtype="int32").keys() == {
        "ABS",
        "FLOOR_MOD",
        "GATHER",
    }


@case
def settings_that_cannot_hold_are_refused(tf):
    def converter():
        function = tf.function(tf.sin).get_concrete_function(tf.TensorSpec([2]))
        return tf.lite.TFLiteConverter.from_concrete_functions([function])

    strict = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]}
    for words, settings in (
        ("must be float32", {"inference_input_type": tf.int8}),
        ("needs a `representative_dataset`", strict),
        ("no sample", {**strict, "representative_dataset": list}),
        (r"shape \(3,\), not \(2,\)", {**strict, "representative_dataset": lambda: [[normal(3)]]}),
        ("no integer form for SIN", {**strict, "representative_dataset": lambda: [[normal(2)]]}),
        ("SPARSITY", {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}),
    ):
        with pytest.raises(Exception, match=words):
            convert(converter(), **settings)


@case
def experimental(tf):
    checked = tf.lite.experimental.authoring.compatible(tf.function(tf.math.lgamma))
    assert checked(tf.ones([])) == 0 and "Lgamma" in checked.get_compatibility_log()[0]
    tf.lite.experimental.Analyzer.analyze(
        model_content=tf.lite.TFLiteConverter.from_keras_model(image_model(tf)).convert()
    )


if __name__ == "__main__":
    import tensorflow

    faults = {}
    for name in sys.argv[1:] or CASES:
        tensorflow.keras.utils.set_random_seed(0)
        try:
            CASES[name](tensorflow)
        except BaseException:
            faults[name] = traceback.format_exc()
    Path("faults.json").write_text(json.dumps(faults))
