"""The promises about model files that are not tested with the formats themselves."""

import gc

import pytest

import thinflow as tf
from thinflow.formats import messages, protos, varint
from thinflow.persistence import model_files
from thinflow.runtime.staging import variants


def saved_and_edited(folder, edit):
    """A model with a function that calls Python and one that does not, with its nodes edited."""
    model = tf.Module()
    model.plain = tf.function(lambda x: x + 1, [tf.TensorSpec([])])
    model.calling = tf.function(lambda: tf.numpy_function(lambda: 1.0, [], tf.float64), [])
    tf.saved_model.save(model, folder)
    message = model_files.read_saved_model(folder)
    for function in message.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if "token" in node.attr:
                edit(node)
    (folder / "saved_model.pb").unlink()
    (folder / "saved_model.pbtxt").write_text(messages.to_text(message))
    return tf.saved_model.load(folder)


@pytest.mark.parametrize("token", [b"pyfunc_0", b"os.getpid", b"builtins:float"])
def test_a_file_cannot_name_a_python_function(tmp_path, token):
    model = saved_and_edited(tmp_path, lambda node: setattr(node.attr["token"], "s", token))
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not found"):
        model.calling()


def test_an_unknown_op_fails_only_the_call_that_reaches_it(tmp_path):
    model = saved_and_edited(tmp_path, lambda node: setattr(node, "op", "NoSuchOp"))
    assert model.plain(1.0) == 2
    with pytest.raises(tf.errors.OpError, match="NoSuchOp"):
        model.calling()


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_a_message_that_is_nested_too_deep_is_refused(tmp_path, name):
    value = b""
    for _ in range(40):  # Each turn is an AttrValue, its function and an entry of that one's map.
        value = field(10, field(2, field(2, value)))
    text = "func { attr { value { " * 40 + "} } } " * 40
    (tmp_path / name).write_bytes(text.encode() if name.endswith("txt") else value)
    with pytest.raises(tf.errors.DataLossError, match=name):
        messages.read_message(protos.AttrValue, tmp_path / name)


def field(number, content):
    return bytes([number << 3 | 2]) + varint.encode(len(content)) + content


def test_a_message_past_two_gigabytes_is_refused_unread(tmp_path):
    with open(tmp_path / "saved_model.pb", "wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(tf.errors.DataLossError, match="2 GB"):
        tf.saved_model.load(tmp_path)


def test_a_function_keeps_a_bounded_number_of_variants(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 3)
    gc.collect()
    before = sum(isinstance(each, variants.Variant) for each in gc.get_objects())
    double = tf.function(lambda x: x * 2, [tf.TensorSpec(None)])
    for rank in range(8):
        assert tf.reduce_sum(double(tf.ones([1] * rank))) == 2
    gc.collect()
    assert 0 < sum(isinstance(each, variants.Variant) for each in gc.get_objects()) - before <= 3
