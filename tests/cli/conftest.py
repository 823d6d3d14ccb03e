"""Runs the command in this process, and makes the models that its tests share."""

import pytest
from typer.testing import CliRunner

import thinflow as tf
from thinflow.cli.app import app


@pytest.fixture
def command():
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def save_model():
    def save(folder, factor=2.0):
        model = tf.Module()
        model.factor = tf.Variable(factor)

        def signature(function, **specs):
            return tf.function(function).get_concrete_function(**specs)

        def parsed(inputs):
            return tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]

        def classify(inputs):
            x = parsed(inputs)
            return {
                "scores": tf.concat([x, 1 - x], 1),
                "classes": tf.tile([["a", "b"]], tf.shape(x)),
            }

        def label(name, count):
            return {"name_bytes": name + "!", "item": tf.gather([10, 20, 30], count)}

        texts = tf.TensorSpec([None], tf.string)
        signatures = {
            "serving_default": signature(
                lambda x: {"y": x * model.factor}, x=tf.TensorSpec([None, 2])
            ),
            "label": signature(label, name=texts, count=tf.TensorSpec([None], tf.int32)),
            "regress": signature(lambda inputs: {"outputs": parsed(inputs) * 2}, inputs=texts),
            "classify": signature(classify, inputs=texts),
        }
        tf.saved_model.save(model, folder, signatures)
        return folder

    return save


@pytest.fixture(scope="session")
def model(save_model, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("models") / "twice")
