"""Files that released versions wrote stay readable.

`fixtures/` has a folder for each version. Never change one; before a release, add its own with
`python tests/persistence/test_old_files.py`.
"""

import importlib.metadata
import tempfile
from pathlib import Path

import numpy as np
import pytest

import thinflow as tf

FIXTURES = Path(__file__).parent / "fixtures"
COMPRESSIONS = {"plain": "", "gzip": "GZIP", "zlib": "ZLIB"}


def state(scale):
    return tf.train.Checkpoint(
        step=tf.Variable(7 * scale, dtype=tf.int64),
        layers=[{"kernel": tf.Variable(np.float32([[1, 2], [3, 4]]) * scale)}],
        half=tf.Variable([0.5 * scale], dtype=tf.bfloat16),
        text=tf.Variable("café" * scale),
    )


def write_model(folder, scratch):
    (scratch / "words.txt").write_bytes(b"red\ngreen\n")
    model = tf.Module()
    model.rate = tf.Variable(2.0)
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(scratch / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    model.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([]), tf.TensorSpec([None], tf.string)])
    def run(x, words):
        while x < 10:
            x = x * model.rate if x > 0 else -x
        return {"grown": x, "ids": model.table.lookup(words)}

    model.run = run
    tf.saved_model.save(model, folder, signatures=run)


def write_files(folder):
    tf.train.CheckpointManager(state(1), folder / "checkpoints", 1).save()
    with tempfile.TemporaryDirectory() as scratch:
        write_model(folder / "model", Path(scratch))
    for name, compression in COMPRESSIONS.items():
        with tf.io.TFRecordWriter(folder / f"{name}.tfrecord", compression) as writer:
            for number in range(3):
                example = tf.train.Example()
                example.features.feature["id"].int64_list.value.append(number)
                writer.write(example.SerializeToString())


@pytest.fixture(scope="module", params=["now", *sorted(path.name for path in FIXTURES.iterdir())])
def folder(request, tmp_path_factory):
    if request.param != "now":
        return FIXTURES / request.param
    write_files(fresh := tmp_path_factory.mktemp("now"))
    return fresh


def test_the_checkpoint(folder):
    restored = state(0)
    restored.restore(tf.train.latest_checkpoint(folder / "checkpoints")).assert_consumed()
    assert restored.layers[0]["kernel"].numpy().tolist() == [[1, 2], [3, 4]]
    assert (int(restored.step), float(restored.half[0])) == (7, 0.5)
    assert restored.text.numpy().decode() == "café"


def test_the_saved_model(folder):
    model = tf.saved_model.load(folder / "model")
    x, words = tf.constant(-3.0), tf.constant(["green", "blue"])
    served = model.signatures["serving_default"](x=x, words=words)
    assert (float(served["grown"]), served["ids"].numpy().tolist()) == (12, [1, -1])
    with tf.GradientTape() as tape:
        grown = model.run(x, words)["grown"]
    assert float(tape.gradient(grown, model.rate)) == 12


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_the_records(folder, name):
    records = tf.data.TFRecordDataset(folder / f"{name}.tfrecord", COMPRESSIONS[name])
    parsed = tf.io.parse_example(list(records), {"id": tf.io.FixedLenFeature([], tf.int64)})
    assert parsed["id"].numpy().tolist() == [0, 1, 2]


if __name__ == "__main__":
    (release := FIXTURES / importlib.metadata.version("thinflow")).mkdir()
    write_files(release)
