"""Device names, scopes, placement and the devices of `tf.config`."""

import numpy as np
import pytest

import thinflow as tf
from oracle import program_tests

LOCAL = "/job:localhost/replica:0/task:0/device:"


def spec(tf, name):
    return tf.DeviceSpec.from_string(name)


def devices_of_nodes(tf):
    @tf.function
    def f(x):
        with tf.device("/job:worker/device:GPU:1"):
            a = tf.sin(x)
            with tf.device("/task:2/cpu:0"):
                b = tf.cos(x)
            with tf.device(None):
                c = tf.tan(x)
        return a, b, c

    nodes = f.get_concrete_function(tf.TensorSpec([])).graph.get_operations()
    return [node.device for node in nodes if node.type in ("Sin", "Cos", "Tan")]


def made_under(tf, *names):
    if not names:
        return (tf.ones([2]) + 1).device
    with tf.device(names[0]):
        return made_under(tf, *names[1:])


test_as_tensorflow = program_tests(
    [
        lambda tf: spec(tf, "/job:ps/replica:1/task:2/device:GPU:3").to_string(),
        lambda tf: [spec(tf, name).to_string() for name in ("", "cpu:0", "/GPU:*", "/task:1")],
        lambda tf: spec(tf, "/device:XLA_CPU:0").device_type,
        lambda tf: spec(tf, "/job:a/gpu:1").make_merged_spec(spec(tf, "/task:3/cpu")).to_string(),
        lambda tf: spec(tf, "/job:a/gpu:1").replace(device_index=None).to_string(),
        lambda tf: spec(tf, "/gpu:1") == tf.DeviceSpec(device_type="GPU", device_index=1),
        lambda tf: spec(tf, "/colour:red"),
        lambda tf: spec(tf, "/cpu:0/gpu:0"),
        lambda tf: spec(tf, "/task:one"),
        lambda tf: spec(tf, "/device:GPU:first"),
        devices_of_nodes,
        lambda tf: made_under(tf, "/job:localhost", "cpu:0"),
        lambda tf: tf.config.set_soft_device_placement(True) or made_under(tf, "GPU:0"),
        lambda tf: made_under(tf, "CPU:0", None),
        lambda tf: made_under(tf, "nonsense"),
        lambda tf: made_under(tf, 3),
        lambda tf: [tuple(each) for each in tf.config.list_physical_devices()],
        lambda tf: [tuple(each) for each in tf.config.list_logical_devices()],
        lambda tf: tf.config.experimental.get_memory_info("GPU:0"),
        lambda tf: tf.test.gpu_device_name(),
    ]
)


def test_scopes_merge_and_end(two_cpus):
    assert [each.name for each in tf.config.list_logical_devices()][1] == "/device:CPU:1"
    assert made_under(tf, "CPU:1", "/job:localhost") == LOCAL + "CPU:1"
    assert made_under(tf, "CPU:1", "CPU:0") == made_under(tf, "CPU:1", None) == LOCAL + "CPU:0"
    assert made_under(tf) == LOCAL + "CPU:0"


@pytest.mark.parametrize("name", ["CPU:1", "XLA_CPU:0"])
def test_identity_copies_and_gradients_cross_devices(two_cpus, name):
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        with tf.device(name):
            there, scale = tf.identity(x), tf.Variable(3.0)
            squares = there * there * scale
        back = tf.identity(squares)
    assert there.device == scale.device == squares.device == LOCAL + name
    assert back.device == LOCAL + "CPU:0"
    assert scale.assign_add(1.0).device == LOCAL + name
    assert [g.numpy().tolist() for g in tape.gradient(back, [x, scale])] == [[6, 12], 5]


def test_strict_placement_refuses_a_missing_device_and_a_missing_kernel():
    tf.config.set_soft_device_placement(False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="GPU:0.*The devices are"):
        made_under(tf, "GPU:0")
    with tf.device("XLA_CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="StringLower"):
        tf.strings.lower("A")
    assert made_under(tf, "XLA_CPU:0") == LOCAL + "XLA_CPU:0"


def test_the_device_policy_decides_about_silent_copies(two_cpus, caplog):
    x = tf.constant(1.0)
    with tf.device("CPU:1"):
        tf.config.experimental.set_device_policy("explicit")
        with pytest.raises(tf.errors.InvalidArgumentError, match="input 0 is on .*CPU:0"):
            tf.sin(x)
        assert tf.square(tf.identity(x)) == 1
        tf.config.experimental.set_device_policy("warn")
        assert tf.square(x) == 1
    assert "It is copied" in caplog.text


def test_placement_is_logged(two_cpus, capsys):
    x, f = tf.ones([2, 2]), tf.function(lambda x: x + 1)
    tf.debugging.set_log_device_placement(True)
    with tf.device("CPU:1"):
        tf.matmul(x, x)
    f(x)
    first, second = capsys.readouterr().err.splitlines()
    assert first == f"Executing op MatMul in device {LOCAL}CPU:1"
    assert second.endswith(f"in device {LOCAL}CPU:0")


def test_xla_cpu_is_listed_only_on_request_and_can_be_hidden():
    (device,) = tf.config.list_physical_devices("XLA_CPU")
    assert device not in tf.config.list_physical_devices()
    assert tf.config.experimental.get_device_details(device) == {"device_name": "cpu"}
    tf.config.set_visible_devices([], "XLA_CPU")
    assert tf.config.list_logical_devices("XLA_CPU") == []
    assert made_under(tf, "XLA_CPU:0") == LOCAL + "CPU:0"


@pytest.mark.parametrize("name", ["CPU:0", "XLA_CPU:0"])
def test_memory_statistics_follow_a_tensor(name):
    info, size = tf.config.experimental.get_memory_info, 64 << 20
    with tf.device(name):
        tf.config.experimental.reset_memory_stats(name)
        before = info(name)["current"]
        x = tf.constant(np.ones(size, np.uint8)) + 1
        assert info(name)["current"] > before + size / 2
        del x
    assert info(name)["peak"] > before + size / 2


def test_a_logical_device_keeps_to_its_memory_limit():
    (device,) = tf.config.list_physical_devices("XLA_CPU")
    halves = [tf.config.LogicalDeviceConfiguration(memory_limit=1)] * 2
    tf.config.set_logical_device_configuration(device, halves)
    with tf.device("XLA_CPU:1"):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="XLA_CPU:1 is out of memory"):
            tf.random.normal([1024, 1024])
        assert tf.reduce_sum(tf.ones([1000])) == 1000
