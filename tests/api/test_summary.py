"""Event files, as TensorBoard reads them, against those that TensorFlow writes."""

import io
import tempfile

import numpy as np
import pytest
from PIL import Image

import thinflow
from oracle import floats, program_tests


def events_in(folder):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()


def written(tf, write, **default):
    """What `write()` gives, and each tag's metadata, steps and values."""
    from tensorboard.util.tensor_util import make_ndarray

    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default(**default):
            result = write()
        events = events_in(folder)
        writer.close()
    return result, {
        tag: (
            events.SummaryMetadata(tag),
            [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)],
        )
        for tag in events.Tags()["tensors"]
    }


def images(tf, data):
    metadata, [(_, value)] = written(tf, lambda: tf.summary.image("i", data, 1, 2))[1]["i"]
    return metadata, value[:2], [np.asarray(Image.open(io.BytesIO(png))) for png in value[2:]]


def in_a_function(tf):
    step = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def train(x):
        for _ in tf.range(4):
            with tf.summary.record_if(lambda: step % 2 == 0), tf.name_scope("train"):
                tf.summary.histogram("x", x * tf.cast(step, tf.float32), buckets=3)
            step.assign_add(1)
        return tf.summary.scalar("loss", tf.reduce_sum(x))

    return written(tf, lambda: [train(tf.constant(floats(9))) for _ in range(2)], step=step)


def scoped(tf):
    with tf.name_scope("outer"), tf.summary.experimental.summary_scope("a b!") as (tag, _):
        return tag, tf.summary.scalar("é (%)", 1, 0)


def switched_off(tf):
    with tf.summary.record_if(False):
        return tf.summary.should_record_summaries(), tf.summary.scalar("a", 1.0)


def closed(tf):
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        writer.close()
        writer.set_as_default()


test_summaries = program_tests(
    [
        lambda tf: written(
            tf, lambda: [tf.summary.scalar("a", n / 3, n, "About *a*") for n in range(3)]
        ),
        lambda tf: written(tf, lambda: tf.summary.scalar("a", np.int64(2), np.int64(4))),
        lambda tf: written(tf, lambda: tf.summary.scalar("a", [1, 2], 0)),
        lambda tf: written(tf, lambda: tf.summary.scalar("a", 1)),
        lambda tf: written(tf, lambda: tf.summary.text("t", [["é", "b"]]), step=5),
        lambda tf: written(tf, lambda: tf.summary.text("t", 1, 0)),
        lambda tf: written(tf, lambda: tf.summary.histogram("h", floats(20, 5), 1)),
        lambda tf: written(
            tf, lambda: [tf.summary.histogram("h", x, 1, 3) for x in ([2, 2], [], 1.5)]
        ),
        lambda tf: written(tf, lambda: tf.summary.histogram("h", tf.Variable([1.0, 2.0]), 1, 0)),
        lambda tf: written(tf, lambda: tf.summary.audio("s", floats(3, 8, 2), 8000, 1, 2)),
        lambda tf: written(tf, lambda: tf.summary.write("w", [[1, 2]], 3, b"\n\x03\n\x01p")),
        lambda tf: written(tf, lambda: scoped(tf)),
        lambda tf: written(tf, lambda: switched_off(tf)),
        lambda tf: images(tf, floats(3, 4, 5, 3)),
        lambda tf: images(tf, np.arange(6, dtype=np.uint8).reshape(1, 2, 3, 1)),
        lambda tf: [tf.summary.scalar("a", 1.0), tf.summary.should_record_summaries()],
        in_a_function,
        closed,
    ]
)


def test_tensorboard_finds_the_graphs(tmp_path):
    from tensorboard.compat.proto.config_pb2 import RunMetadata

    tf = thinflow
    function = tf.function(lambda x: tf.tanh(x))
    function(tf.ones(2))
    with tf.summary.create_file_writer(tmp_path).as_default():
        tf.summary.graph(function.get_concrete_function(tf.ones(2)).graph)
        tf.summary.trace_on()
        function(tf.ones(2))
        tf.summary.trace_export("call", step=0)
    events = events_in(tmp_path)
    assert "Tanh" in [node.op for node in events.Graph().node]
    assert events.SummaryMetadata("call").plugin_data.plugin_name == "graph_run_metadata_graph"
    traced = RunMetadata.FromString(events.Tensors("call")[0].tensor_proto.string_val[0])
    assert "Tanh" in [node.op for node in traced.function_graphs[0].pre_optimization_graph.node]
    with pytest.raises(ValueError, match="trace_on"):
        tf.summary.trace_export("call", step=1)


def test_events_reach_the_file_once_the_queue_is_full(tmp_path):
    with thinflow.summary.create_file_writer(tmp_path, max_queue=2).as_default():
        for step in range(3):
            thinflow.summary.scalar("a", 1.0, step)
        assert len(events_in(tmp_path).Tensors("a")) == 3
