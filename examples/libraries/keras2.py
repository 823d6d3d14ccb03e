"""Fits a Keras 2 model with a TensorFlow op as a layer, saves it, and uses it through Hub."""

import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_hub as hub
import tf_keras as keras

keras.utils.set_random_seed(0)
x = np.random.normal(size=(256, 4)).astype("float32")
y = np.abs(x).sum(axis=1, keepdims=True)

inputs = keras.Input([4])
model = keras.Model(inputs, keras.layers.Dense(1)(tf.abs(inputs)))
model.compile(keras.optimizers.SGD(0.1), "mse")
model.fit(x, y, epochs=30, verbose=0)

with tempfile.TemporaryDirectory() as folder:
    model.save(folder)
    for loaded in (keras.models.load_model(folder), hub.KerasLayer(folder)):
        np.testing.assert_allclose(loaded(x), y, atol=0.05)
print("Keras 2 has learnt to add magnitudes.")
