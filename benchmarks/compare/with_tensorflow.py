"""One workload as a TensorFlow program. Arguments: the engine, the models' folder, the workload."""

import subprocess
import sys
import tempfile
import time

import tensorflow as tf
from measuring import measure, report, samples

engine, folder, workload, *names = sys.argv[1:]
compiled = tf.function(jit_compile=engine == "XLA" or None)


def timed(function, *shape, ops=1):
    measure(lambda x: function(x).numpy(), list(map(tf.constant, samples(*shape))), ops)


def export(name):
    import models

    model, path = models.build(name), f"{folder}/{name}"
    model.export(path, input_signature=[tf.TensorSpec([1, *model.input_shape[1:]], name="x")])
    options = "--saved-model", path, "--output", f"{path}.onnx", "--opset", "18"
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True)
    report(0)


def _loaded(name):
    model = tf.saved_model.load(f"{folder}/{name}")
    return model, samples(*model.signatures["serve"].structured_input_signature[1]["x"].shape)


def infer(name):
    model, inputs = _loaded(name)
    serve = compiled(model.serve) if engine == "XLA" else model.serve
    measure(lambda x: serve(tf.constant(x)).numpy(), inputs)


def cold(name):
    model, inputs = _loaded(name)
    model.serve(inputs[0]).numpy()
    report(None)


def train(name):
    import models

    models.train(name, engine == "XLA")


def matmul():
    timed(compiled(lambda x: x @ x), 1024, 1024)


def fused():
    def rows(x):
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        return tf.nn.softmax(tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-5)))

    timed(compiled(rows), 2048, 1024)


def attention():
    def heads(x):
        queries, keys, values = tf.unstack(x)
        return tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) / 8) @ values

    timed(compiled(heads), 3, 8, 2048, 64)


def loop():
    def pendulums(angle):
        speed = tf.zeros_like(angle)
        for _ in tf.range(2000):
            speed -= 1e-3 * tf.sin(angle)
            angle += 1e-3 * speed
        return angle

    timed(compiled(pendulums), 64)


def call():
    timed(compiled(lambda x: x * 2 + 1), 16)


def eager():
    def many(x):
        y = x
        for _ in range(50):
            y = tf.tanh(y * x + x)
        return y

    timed(many, 16, ops=150)


def tape():
    weights = [tf.Variable(each / 8) for each in samples(64, 64)]

    def first_gradient(x):
        with tf.GradientTape() as recording:
            for each in weights:
                x = tf.tanh(x @ each)
            loss = tf.reduce_mean(x * x)
        return recording.gradient(loss, weights)[0]

    timed(first_gradient, 32, 64)


def shapes():
    weights, tokens = [tf.Variable(each / 16) for each in samples(256, 256)], samples(256, 256)[0]

    def attention(x):
        queries, keys, values = (x @ each for each in weights)
        return tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) / 16) @ values

    function, start = tf.function(attention, [tf.TensorSpec([None, 256])]), time.perf_counter()
    for length in range(57, 257):
        function(tokens[:length]).numpy()
    report(time.perf_counter() - start)


def records():
    spec = {"x": tf.io.FixedLenFeature([64], tf.float32)}
    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name) as writer:
            for row in samples(10_000, 64)[0].tolist():
                features = {"feature": {"x": {"float_list": {"value": row}}}}
                writer.write(tf.train.Example(features=features).SerializeToString())
        rows = tf.data.TFRecordDataset(file.name).map(
            lambda record: tf.io.parse_single_example(record, spec)["x"] * 2, tf.data.AUTOTUNE
        )
        measure(list, [rows.batch(128).prefetch(tf.data.AUTOTUNE)])


globals()[workload](*names)
