"""The published Keras 2 trains as it does on TensorFlow, and its files move between the two."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="needs tf_keras")

START = """
import json, sys
import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

keras = tf.keras
random = np.random.default_rng(0)
x = random.integers(0, 9, (16, 6))
y = x[:, :2] / 9
quiet = {"batch_size": 8, "shuffle": False, "verbose": 0}

def with_fixed_weights(model):
    model.set_weights([abs(random.normal(0, 0.3, w.shape)) for w in model.get_weights()])
    return model
"""

FILES = """
class Pair(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.parts = (layers.Dense(3), layers.BatchNormalization())

    def call(self, inputs):
        return self.parts[1](self.parts[0](inputs))

own, other = sys.argv[1:]
results = {}
if own != "-":
    tokens = keras.Input([6], dtype="int64")
    states = layers.LSTM(4)(layers.Embedding(9, 4, mask_zero=True)(tokens))
    joined = tf.concat([tf.nn.elu(Pair()(states))[:, 1:], 1.0 - states], axis=1)
    model = with_fixed_weights(keras.Model(tokens, layers.Dense(2)(joined)))
    model.compile(keras.optimizers.legacy.Adam(0.01, epsilon=1e-3), "mse", steps_per_execution=2)
    results["layers"] = [layer.name for layer in model.layers]
    results["losses"] = model.fit(x, y, epochs=2, **quiet).history["loss"]
    results["predicted"] = model(x).numpy().tolist()
    for ending in ("", ".h5", ".keras"):
        model.save(own + ending)
    model.save_weights(f"{own}_weights")
if other != "-":
    known = {"Pair": Pair}
    models = [keras.models.load_model(other + ending, known) for ending in (".h5", ".keras")]
    models.append(keras.models.clone_model(models[0]))
    models[-1].load_weights(f"{other}_weights").expect_partial()
    models[0].load_weights(other).expect_partial()
    # Without its class, the layer is revived from its traces.
    models += [keras.models.load_model(other), tf.saved_model.load(other)]
    results["read"] = [each(x).numpy().tolist() for each in models]
    results["resumed"] = models[3].fit(x, y, **quiet).history["loss"]
print(json.dumps(results))
"""

OTHER_MODES = """
class Branching(layers.Layer):
    def call(self, inputs):
        if tf.reduce_sum(inputs) > 0:
            inputs *= 0.5
        return inputs

def small():
    steps = [layers.Dense(4, "tanh", input_shape=[6]), Branching()]
    return with_fixed_weights(keras.Sequential([*steps, layers.Dense(2, dtype="float32")]))

keras.mixed_precision.set_global_policy("mixed_float16")
model = small()
model.compile(keras.optimizers.SGD(0.05), "mse")
results = {"mixed": model.fit(x / 9, y, epochs=2, **quiet).history["loss"]}
results["scale"] = [float(model.optimizer.loss_scale)]
keras.mixed_precision.set_global_policy("float32")

columns = [tf.feature_column.numeric_column("a"), tf.feature_column.indicator_column(
    tf.feature_column.categorical_column_with_identity("b", 9))]
results["features"] = layers.DenseFeatures(columns)({"a": y[:2, 0], "b": x[:2, 1]}).numpy().tolist()

v1 = tf.compat.v1
with tf.Graph().as_default():
    model = small()
    model.compile(keras.optimizers.legacy.SGD(0.05), "mse")
    results["graph"] = model.fit(x / 9, y, epochs=2, **quiet).history["loss"]
    pairs = tf.data.Dataset.from_tensor_slices((np.float32(x / 9), np.float32(y))).batch(8)
    results["dataset"] = model.fit(pairs, steps_per_epoch=2, verbose=0).history["loss"]
    model.save_weights("weights")
    twin = small()
    twin.load_weights("weights")
    results["restored"] = twin.predict(x[:2] / 9).tolist()

with tf.Graph().as_default(), v1.Session() as session:
    given = v1.placeholder(tf.float32, [None, 6, 1])
    with v1.variable_scope("net", initializer=v1.constant_initializer(0.1)):
        cell = v1.nn.rnn_cell.MultiRNNCell([v1.nn.rnn_cell.LSTMCell(3), v1.nn.rnn_cell.GRUCell(3)])
        outputs, _ = v1.nn.dynamic_rnn(cell, given, dtype=tf.float32)
        loss = v1.losses.mean_squared_error(y, v1.layers.dense(outputs[:, -1], 2))
    step = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
    session.run(v1.global_variables_initializer())
    feeds = {given: x[..., None] / 9}
    session.run(step, feeds)
    results["cells"] = [float(session.run(loss, feeds))]
    results["names"] = [variable.name for variable in v1.trainable_variables()]
print(json.dumps(results))
"""

LEGACY = {"TF_USE_LEGACY_KERAS": "1"}


@pytest.fixture
def on(run_script, tmp_path):
    """Runs a program on one of the two libraries, for what it prints last."""

    def run(library, program, *arguments):
        if library == "thinflow":
            done = run_script(START + program, *arguments, env=LEGACY)
        else:
            (tmp_path / "theirs.py").write_text(START + program)
            command = [sys.executable, "theirs.py", *arguments]
            done = subprocess.run(
                command, cwd=tmp_path, env=os.environ | LEGACY, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_training_agrees_and_files_are_exchanged_with_tensorflow(on):
    ours = on("thinflow", FILES, "ours", "-")
    theirs = on("tensorflow", FILES, "theirs", "ours")
    read = on("thinflow", FILES, "-", "theirs")
    assert ours["layers"] == theirs["layers"]
    np.testing.assert_allclose(ours["losses"], theirs["losses"], 1e-4)
    np.testing.assert_allclose(theirs["read"], [ours["predicted"]] * 5, atol=1e-5)
    np.testing.assert_allclose(read["read"], [theirs["predicted"]] * 5, atol=1e-5)
    np.testing.assert_allclose(read["resumed"], theirs["resumed"], 1e-3)


def test_mixed_precision_features_and_graphs_agree_with_tensorflow(on):
    ours, theirs = on("thinflow", OTHER_MODES), on("tensorflow", OTHER_MODES)
    assert ours.pop("names") == theirs.pop("names")
    # The two round to float16 at different steps.
    np.testing.assert_allclose(ours.pop("mixed"), theirs.pop("mixed"), 1e-2)
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, 1e-4, err_msg=name)
