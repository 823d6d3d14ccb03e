"""Fixtures that put the process's devices and switches back afterwards."""

import pytest

import thinflow as tf
from thinflow.runtime.devices import inventory


@pytest.fixture(autouse=True)
def _restored_devices():
    custom = dict(inventory.custom)
    yield
    for piece in [*inventory.hardware("CPU"), *inventory._hardware.get("XLA_CPU", [])]:
        piece.splits, piece.visible = None, True
    for name in inventory.custom.keys() - custom.keys():
        tf.devices.unregister_custom_device(name)
    inventory.changed()
    tf.config.set_soft_device_placement(True)
    tf.config.experimental.set_device_policy(None)
    tf.debugging.set_log_device_placement(False)
    tf.execution.set_executor(tf.execution.Executor())


@pytest.fixture
def two_cpus():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return "CPU:0", "CPU:1"
