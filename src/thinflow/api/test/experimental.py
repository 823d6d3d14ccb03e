"""`tf.test.experimental`."""

from thinflow.runtime.devices.executors import async_wait as sync_devices

__all__ = ["sync_devices"]
