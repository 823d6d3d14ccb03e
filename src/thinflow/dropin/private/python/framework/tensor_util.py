"""The private homes of the functions between tensors, arrays and `TensorProto`s."""

from thinflow.api._assorted import make_ndarray as MakeNdarray
from thinflow.api._assorted import make_tensor_proto
from thinflow.ops.functions.array import get_static_value as constant_value
from thinflow.ops.functions.array import is_tensor
from thinflow.ops.functions.array import is_tensor as is_tf_type

__all__ = ["MakeNdarray", "constant_value", "is_tensor", "is_tf_type", "make_tensor_proto"]
