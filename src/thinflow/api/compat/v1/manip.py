"""`tf.compat.v1.manip`: another home of some functions that rearrange tensors."""

from thinflow.api import batch_to_space as batch_to_space_nd
from thinflow.api import reshape, reverse, roll, scatter_nd, space_to_batch_nd, tile
from thinflow.api.compat.v1._parameters import gather_nd

__all__ = ["batch_to_space_nd", "gather_nd", "reshape", "reverse", "roll", "scatter_nd"]
__all__ += ["space_to_batch_nd", "tile"]
