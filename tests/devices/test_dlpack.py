"""DLPack with NumPy and JAX: one memory, alive for as long as either side needs it."""

import gc
import weakref
from unittest import mock

import jax
import numpy as np
import pytest

import thinflow as tf
from thinflow.runtime.devices import dlpack

to_dlpack, from_dlpack = tf.experimental.dlpack.to_dlpack, tf.experimental.dlpack.from_dlpack
DTYPES = "bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_numpy_both_ways_without_a_copy(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    for tensor in (from_dlpack(array.__dlpack__()), from_dlpack(array)):
        back = np.from_dlpack(from_dlpack(to_dlpack(tensor)))
        assert tensor.dtype == dtype and tensor.__dlpack_device__() == (1, 0)
        np.testing.assert_array_equal(back, array, strict=True)
        assert np.shares_memory(back, array) or not array.size


def test_a_strided_array_is_shared_and_computes_rightly():
    array = np.arange(24.0).reshape(4, 6)
    tensor = from_dlpack(array[::2, ::3].T)
    assert tf.function(lambda x: x + 1)(tensor).numpy().tolist() == [[1, 13], [4, 16]]
    array[0, 0] = 5
    assert tensor[0, 0] == 5


@pytest.mark.parametrize("dtype", ["float32", "int32", "bfloat16"])
@pytest.mark.parametrize("name", ["CPU:0", "XLA_CPU:0"])
def test_jax_both_ways_without_a_copy(dtype, name):
    theirs = jax.numpy.arange(64, dtype=dtype)
    tensor = from_dlpack(theirs)
    assert jax.dlpack.from_dlpack(tensor).unsafe_buffer_pointer() == theirs.unsafe_buffer_pointer()
    with tf.device(name):
        doubled = tensor + tensor
    back = jax.dlpack.from_dlpack(doubled)
    del theirs, tensor, doubled
    gc.collect()
    assert back.dtype == dtype and back.tolist() == list(range(0, 128, 2))


def test_a_large_result_reaches_jax_without_a_copy():
    tensor = tf.function(lambda x: x * 2)(tf.ones([100_000]))
    pointer = jax.dlpack.from_dlpack(tensor, copy=False).unsafe_buffer_pointer()
    assert pointer == np.from_dlpack(tensor).ctypes.data


@pytest.mark.parametrize("hold", [to_dlpack, np.from_dlpack, lambda tensor: tensor])
def test_memory_lives_as_long_as_its_last_user(hold):
    array = np.ones(3)
    alive, holder = weakref.ref(array), hold(from_dlpack(array))
    del array
    gc.collect()
    assert alive() is not None
    del holder
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["CPU:0", "XLA_CPU:0"])
def test_an_update_of_a_variable_reaches_no_shared_memory(name):
    given = np.ones(100_000, np.float32)
    with tf.device(name):
        v = tf.Variable(tf.zeros_like(given))
        step = tf.function(lambda: v.assign(v + 1))
        v.assign(from_dlpack(given))
        step()
        seen = np.from_dlpack(v.value())
        step()
    assert (given[0], seen[0], v[0]) == (1, 2, 3)
    assert not np.from_dlpack(tf.constant([1])).flags.writeable


def test_what_cannot_be_shared_is_refused():
    capsule = to_dlpack(tf.constant([1]))
    from_dlpack(capsule)
    for wrong in (capsule, "text"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="only once"):
            from_dlpack(wrong)
    with pytest.raises(tf.errors.InvalidArgumentError, match="string"):
        to_dlpack(tf.constant("a"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs a value"):
        tf.function(to_dlpack)(tf.constant(1))


def test_streams_reach_the_other_side_of_a_gpu(monkeypatch):
    theirs = mock.Mock(__dlpack__=mock.Mock(), __dlpack_device__=lambda: (2, 1))
    gpu = mock.Mock()
    gpu.client.device.local_hardware_id = 1
    monkeypatch.setattr(dlpack.inventory, "logical_devices", lambda kind: [gpu])
    from_dlpack(theirs)
    gpu.client.from_dlpack.assert_called_once_with(theirs)
    theirs.__dlpack__.assert_not_called()  # That is for PJRT, which knows its stream.

    monkeypatch.undo()
    monkeypatch.setattr(dlpack, "_accelerator_buffer", lambda tensor: theirs)
    tf.constant(1.0).__dlpack__(stream=7)
    theirs.__dlpack__.assert_called_once_with(stream=7)
