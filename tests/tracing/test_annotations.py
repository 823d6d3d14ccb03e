"""From Python 3.14, an annotation may name what exists only for a type checker."""

import sys

import pytest

PROGRAM = """
import tensorflow as tf

@tf.custom_gradient
def halved(x: Missing) -> Missing:
    def gradient(upstream: Missing):
        return upstream / 2
    return x / 2, gradient

class Model(tf.Module):
    @tf.function
    def __call__(self, x: Missing, *more: list[Missing]) -> Missing:
        def inner(y: Missing) -> Missing:
            return halved(y) if y > 0 else y
        z: Missing = inner(x)
        return z

class Weight(tf.Variable):
    def __init__(self, initial_value: Missing = None, **others: Missing):
        super().__init__(initial_value, **others)

class Pair(tf.experimental.ExtensionType):
    first: tf.Tensor
    rest: Later | None

class Later(tf.experimental.ExtensionType):
    value: tf.Tensor

def twice(x: Missing) -> Missing:
    return 2 * x

model = Model()
assert model(tf.constant(4.0)) == 2 and Weight(1.0) == 1
assert Pair(1, Later(2)).rest.value == 2
assert list(tf.data.Dataset.range(2).map(twice)) == [0, 2]
tf.saved_model.save(model, "model")
assert tf.saved_model.load("model")(tf.constant(6.0)) == 3
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are evaluated at once.")
def test_annotations_that_cannot_be_evaluated(run_script):
    run_script(PROGRAM)
