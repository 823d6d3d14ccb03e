"""An op with a kernel, a compiled form and a gradient."""

import thinflow as tf


class Cube:
    interface_version = 1
    name = "Cube"
    inputs = "x: T"
    outputs = "y: T"
    allowed = {"T": [tf.float32, tf.float64]}

    def shape(x):
        return x.shape

    def kernel(x):
        """On NumPy arrays, for eager calls."""
        return x * x * x

    def lower(x):
        """On the compiler's values, so that it fuses with its neighbours in a function."""
        return x * x * x

    def gradient(node, upstream):
        return 3 * node.x * node.x * upstream
