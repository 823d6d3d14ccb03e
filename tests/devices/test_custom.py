"""Custom devices, the logging device and the parallel device."""

import threading

import numpy as np
import pytest

import thinflow as tf
from thinflow.api.devices import CustomTensor, LoggingDevice, ParallelDevice


def test_ops_in_its_scope_and_on_its_tensors_reach_the_device():
    device = LoggingDevice("/device:LOG:0")
    with tf.device("LOG:0"):
        x = tf.constant([1.0, 2.0])
        y = x * x
    z = tf.reduce_sum(y + tf.constant(1.0))
    assert list(device.log) == ["Mul", "AddV2", "Sum"]
    assert z.device == device.name and z.shape == [] and z.numpy() == 7
    assert tf.devices.copy_to(y, "CPU:0").device.endswith("CPU:0")


def test_tapes_variables_and_functions_work_on_it():
    device = LoggingDevice("/device:LOG:0")
    cube = tf.function(lambda x: x * x * v)
    with tf.device(device.name):
        v = tf.Variable(2.0)
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = cube(v + 0)
            first = inner.gradient(y, v)
        second = outer.gradient(first, v)
    v.assign_add(1.0)
    assert [t.device for t in (v, y, first, second)] == [device.name] * 4
    assert [t.numpy() for t in (v, y, first, second)] == [3, 8, 12, 12]
    assert {"AssignAddVariableOp", "StatefulPartitionedCall"} <= set(device.log)


def test_a_checkpoint_and_a_dataset_work_on_it(tmp_path):
    with tf.device(LoggingDevice("/device:LOG:0").name):
        v = tf.Variable([1, 2])
        path = tf.train.Checkpoint(v=v).save(tmp_path / "one")
        for x in tf.data.Dataset.from_tensor_slices([1, 2]).map(lambda x: x * 2):
            v.assign_add([x, x])
        assert v.numpy().tolist() == [7, 8]
        tf.train.Checkpoint(v=v).restore(path)
    assert v.numpy().tolist() == [1, 2]


def test_it_hands_ops_on_to_another_device():
    lower = LoggingDevice("/device:LOG:0", underlying="XLA_CPU:0")
    upper = LoggingDevice("/device:LOG:1", underlying=lower.name)
    with tf.device(upper.name):
        y = tf.square(tf.constant(3.0))
    assert y.content.content.device.endswith("XLA_CPU:0") and y.numpy() == 9
    assert list(upper.log) == list(lower.log) == ["Square"]


def test_strict_scope_placement():
    with tf.device(LoggingDevice("/device:LOG:0", strict_scope_placement=True).name):
        x = tf.constant(1.0) + 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside that device's scope"):
        tf.sin(x)


def test_inputs_on_two_custom_devices_need_a_scope():
    x, y = (LoggingDevice(f"/device:LOG:{n}").copy_to_device(tf.constant(2)) for n in range(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="two custom devices"):
        x + y
    with tf.device("LOG:1"):
        assert (x + y).numpy() == 4


def test_registration_is_checked():
    LoggingDevice("/device:LOG:0")
    for taken in ("/job:localhost/replica:0/task:0/device:LOG:0", "CPU:0"):
        with pytest.raises(tf.errors.AlreadyExistsError):
            LoggingDevice(taken)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a type and an index"):
        LoggingDevice("/job:localhost")
    with pytest.raises(tf.errors.FailedPreconditionError, match="'execute'"):
        tf.devices.register_custom_device(object(), "/device:LOG:1")
    with pytest.raises(tf.errors.NotFoundError):
        CustomTensor("/device:LOG:1", None, tf.float32, [])
    tf.devices.unregister_custom_device("LOG:0")
    assert not tf.devices.is_custom_device("LOG:0")


def test_wrong_results_of_a_device_are_an_error():
    device = LoggingDevice("/device:LOG:0")
    device.execute = lambda call: [np.float32(1)]
    with tf.device(device.name), pytest.raises(tf.errors.InternalError, match="LOG:0.*Sin"):
        tf.sin(1.0)


def test_a_function_cannot_open_its_scope():
    device = LoggingDevice("/device:LOG:0")

    @tf.function
    def f(x):
        with tf.device(device.name):
            return x + 1

    with pytest.raises(NotImplementedError, match="Call the function inside that scope"):
        f(tf.constant(1))


@pytest.fixture(params=["CPU:1", "XLA_CPU:0"])
def parallel(two_cpus, request):
    return ParallelDevice(["CPU:0", request.param])


def parts(device, tensor):
    return [part.numpy().tolist() for part in device.unpack(tensor)]


def test_pack_and_unpack_take_nests(parallel):
    packed = parallel.pack([{"x": 1.0, "r": tf.ragged.constant([[n], []])} for n in (1, 2)])
    with parallel:
        doubled = tf.nest.map_structure(lambda value: value * 2, packed)
    first, second = parallel.unpack(doubled)
    assert (first["x"].device, second["x"].device) == parallel.components
    assert second["r"].to_list() == [[4], []] and first["x"] == 2
    assert parts(parallel, parallel.device_ids) == [0, 1]


def test_components_of_different_shapes_give_unknown_dimensions(parallel):
    x = parallel.pack([tf.ones([2, 3]), tf.ones([4, 3])])
    assert x.shape.as_list() == [None, 3]
    assert parallel.pack([tf.ones([2]), tf.ones([])]).shape.rank is None
    with parallel:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_mean(x * x, 0)
        slope = tape.gradient(y, x)
        assert parts(parallel, tf.shape(x)) == [[2, 3], [4, 3]]
        assert parts(parallel, tf.function(tf.reduce_sum)(x)) == [6, 12]
    assert parts(parallel, slope) == [[[1] * 3] * 2, [[0.5] * 3] * 4]


def test_training_with_variables_functions_and_collectives(parallel):
    x = parallel.pack([1.0, 3.0])

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.square(v * x)
        v.assign_sub(tf.devices.all_reduce(tape.gradient(loss, v)) / 40)
        return loss

    with parallel:
        v = tf.Variable(2.0)
        losses = [step(x), step(x)]
        gathered = tf.devices.all_gather(x[None])
    assert [parts(parallel, loss) for loss in losses] == [[4, 36], [1, 9]]
    assert parts(parallel, v) == [0.5, 0.5] and parts(parallel, gathered) == [[1, 3]] * 2


def test_the_gradient_of_a_collective_is_summed(parallel):
    x = parallel.pack([1.0, 3.0])
    with parallel, tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.devices.all_reduce(x) * x
    assert parts(parallel, tape.gradient(y, x)) == [8, 8]


def test_components_run_at_the_same_time(parallel):
    meeting = threading.Barrier(2, timeout=30)
    with parallel:
        places = tf.function(tf.numpy_function)(lambda: np.int64(meeting.wait()), [], tf.int64)
    assert sorted(parts(parallel, places)) == [0, 1]


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("other", ["collective", "loop"])
def test_one_failure_cancels_the_others_and_is_reported(parallel, failing, other):
    @tf.function
    def f(place):
        tf.debugging.Assert(place != failing, ["this one failed"])
        if other == "collective":
            return tf.devices.all_reduce(place)
        return tf.while_loop(lambda n: n >= 0, lambda n: [(n + 1) % 7], [place])

    with parallel:
        with pytest.raises(tf.errors.InvalidArgumentError, match="this one failed"):
            f(parallel.device_ids)
        assert parts(parallel, tf.devices.all_reduce(parallel.device_ids)) == [1, 1]


def test_mistakes_with_a_parallel_device_are_named(parallel):
    outside, packed = tf.constant(1.0), parallel.pack([1.0, 2.0])
    with pytest.raises(ValueError, match="each of 2 components"):
        parallel.pack([1.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one dtype"):
        parallel.pack([1.0, 1])
    with pytest.raises(tf.errors.UnimplementedError, match="unpack"):
        packed.numpy()
    with parallel, pytest.raises(tf.errors.InvalidArgumentError, match="with pack"):
        packed + outside
    assert "CUSTOM" in repr(packed)
