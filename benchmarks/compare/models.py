"""The Keras models, for any backend."""

import keras
import numpy as np
from keras import layers
from measuring import measure, samples

BATCHES = {"mlp": 128, "cnn": 64, "transformer": 8, "lstm": 32}


def _encoder(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
    wide = keras.activations.gelu(layers.Dense(1024)(x), approximate=True)
    return layers.LayerNormalization()(x + layers.Dense(256)(wide))


def _convolution(filters):
    parts = layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()
    return [layers.Conv2D(filters, 3, padding="same", use_bias=False), *parts]


def build(name, depth=4):
    if name in ("mobilenet", "resnet50"):
        family = {"mobilenet": "MobileNetV2", "resnet50": "ResNet50"}[name]
        return getattr(keras.applications, family)(weights=None)
    shape, steps = {
        "mlp": lambda: ([784], [layers.Dense(256, "relu"), layers.Dense(256, "relu")]),
        "cnn": lambda: (
            [32, 32, 3],
            [*_convolution(32), *_convolution(64), *_convolution(128), layers.Flatten()],
        ),
        "transformer": lambda: ([128, 256], [*[_encoder] * depth, layers.GlobalAveragePooling1D()]),
        "lstm": lambda: ([100, 32], [layers.LSTM(128)]),
    }[name]()
    x = given = keras.Input(shape)
    for step in steps:
        x = step(x)
    return keras.Model(given, layers.Dense(10)(x))


def train(name, jit_compile):
    model, batch = build(name), BATCHES[name]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=jit_compile)
    labels = np.arange(batch, dtype="int32") % 10
    measure(lambda x: model.train_on_batch(x, labels), samples(batch, *model.input_shape[1:]))
