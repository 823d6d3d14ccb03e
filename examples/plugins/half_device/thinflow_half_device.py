"""A device that rounds every float32 result to float16, to show what a model would lose."""

import thinflow as tf
from thinflow.api.devices import CustomTensor

NAME = "/device:HALF:0"


class HalfDevice:
    interface_version = 1
    device_type = "HALF"

    def execute(self, call):
        results = call.run("CPU:0", [self.copy_from_device(each) for each in call.inputs])
        return [self.copy_to_device(each) for each in results]

    def copy_to_device(self, tensor):
        if tensor.dtype == tf.float32:
            tensor = tf.cast(tf.cast(tensor, tf.float16), tf.float32)
        return CustomTensor.like(NAME, tensor, tensor)

    def copy_from_device(self, tensor):
        return tensor.content if isinstance(tensor, CustomTensor) else tensor
