"""The published Keras trains as it does on TensorFlow, and its files move between the two."""

import subprocess
import sys

import numpy as np

PROGRAM = """
import sys
import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

keras = tf.keras
action, name = sys.argv[1:]
x = np.random.default_rng(0).integers(0, 9, (20, 6))
if action == "train":
    keras.utils.set_random_seed(1)
    steps = [layers.Embedding(9, 4, mask_zero=True), layers.LSTM(5), layers.Dense(2)]
    model = keras.Sequential([keras.Input([6], dtype="int64"), *steps])
    model.compile("adam", "mse")
    losses = model.fit(x, x[:, :2] / 9, batch_size=8, epochs=2, shuffle=False, verbose=0)
    np.savez(name, losses=losses.history["loss"], predicted=model.predict(x, verbose=0))
    model.save(f"{name}.keras")
    model.save_weights(f"{name}.weights.h5")
    model.export(name, verbose=False)
else:
    whole = keras.models.load_model(f"{name}.keras")
    clone = keras.models.clone_model(whole)
    clone.load_weights(f"{name}.weights.h5")
    np.save(f"{name}_read", [whole(x), clone(x), layers.TFSMLayer(name)(x)])
"""


def test_training_agrees_and_files_are_exchanged_with_tensorflow(run_script, tmp_path):
    def on_tensorflow(*arguments):
        command = [sys.executable, "-c", PROGRAM, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    run_script(PROGRAM, "train", "ours")
    on_tensorflow("train", "theirs")
    run_script(PROGRAM, "read", "theirs")
    on_tensorflow("read", "ours")
    results = {name: dict(np.load(tmp_path / f"{name}.npz")) for name in ("ours", "theirs")}
    np.testing.assert_allclose(results["ours"]["losses"], results["theirs"]["losses"], 1e-5)
    for name, result in results.items():
        read = np.load(tmp_path / f"{name}_read.npy")
        np.testing.assert_allclose(read, [result["predicted"]] * 3, atol=1e-6)
