"""Trains the classifier in `model/` on Fisher's iris measurements, as scikit-learn ships them.

It is a plain TensorFlow program: `thinflow run examples/iris/train.py [FOLDER]`.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_iris

HIDDEN_UNITS, STEPS, LEARNING_RATE = 16, 300, 0.2


class Classifier(tf.Module):
    """One hidden layer over standardised measurements."""

    def __init__(self, measurements, species):
        super().__init__()
        self.mean = tf.constant(measurements.mean(axis=0))
        self.deviation = tf.constant(measurements.std(axis=0))
        self.species = tf.constant(list(species))
        self.hidden = tf.Variable(tf.random.stateless_normal([4, HIDDEN_UNITS], [1, 0], stddev=0.5))
        self.hidden_bias = tf.Variable(tf.zeros(HIDDEN_UNITS))
        self.output = tf.Variable(tf.zeros([HIDDEN_UNITS, len(species)]))
        self.output_bias = tf.Variable(tf.zeros(len(species)))

    def logits(self, measurements):
        standardised = (measurements - self.mean) / self.deviation
        hidden = tf.nn.relu(standardised @ self.hidden + self.hidden_bias)
        return hidden @ self.output + self.output_bias

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="measurements")])
    def classify(self, measurements):
        """Takes sepal length and width and petal length and width, in centimetres."""
        probabilities = tf.nn.softmax(self.logits(measurements))
        return {
            "species": tf.gather(self.species, tf.argmax(probabilities, axis=1)),
            "probability": tf.reduce_max(probabilities, axis=1),
        }


def train(model, measurements, labels):
    @tf.function
    def step():
        with tf.GradientTape() as tape:
            logits = model.logits(measurements)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights = model.trainable_variables
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)

    for _ in range(STEPS):
        step()


def main():
    iris = load_iris()
    measurements = iris.data.astype(np.float32)
    held_out = np.arange(len(measurements)) % 5 == 0
    model = Classifier(measurements[~held_out], iris.target_names.tolist())
    train(model, tf.constant(measurements[~held_out]), tf.constant(iris.target[~held_out]))
    right = np.argmax(model.logits(measurements[held_out]), axis=1) == iris.target[held_out]
    print(f"{right.sum()} of {len(right)} held-out flowers are classified correctly.")
    folder = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("model")
    tf.saved_model.save(model, str(folder), signatures=model.classify)


if __name__ == "__main__":
    main()
