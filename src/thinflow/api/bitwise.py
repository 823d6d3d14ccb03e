"""`tf.bitwise`: operations on the bits of integers."""

from thinflow.api._publishing import publish as _publish
from thinflow.ops.functions import arithmetic as _basic

invert = _basic.unary_function("invert", "Invert", "Every bit flipped")
bitwise_and = _basic.binary_function("bitwise_and", "BitwiseAnd", "The bits that both have")
bitwise_or = _basic.binary_function("bitwise_or", "BitwiseOr", "The bits that either has")
bitwise_xor = _basic.binary_function("bitwise_xor", "BitwiseXor", "The bits that just one has")
left_shift = _basic.binary_function("left_shift", "LeftShift", "`x << y`")
right_shift = _basic.binary_function("right_shift", "RightShift", "`x >> y`, which keeps the sign")

_publish(globals())
