"""The primitives that every op is lowered to. Each module documents its own.

They check their arguments, raising `ValueError` for shapes that cannot work, and they are total:
no index or divisor can crash them. An op that has to report such a value adds a `check`.
"""

from thinflow.compiler.extents import Extent
from thinflow.compiler.ir import NeedsValue, NotLowerable, Value
from thinflow.compiler.prim.algorithms import Algorithm, Buffer, kernel, part
from thinflow.compiler.prim.checks import check
from thinflow.compiler.prim.constants import (
    constant,
    full,
    ints,
    iota,
    known,
    philox,
    position_dtype,
    static,
)
from thinflow.compiler.prim.elementwise import *  # noqa: F403
from thinflow.compiler.prim.indexing import among, dynamic_slice, dynamic_update, scatter, take
from thinflow.compiler.prim.layout import (
    broadcast,
    broadcast_shapes,
    concat,
    expand_dims,
    pad,
    reshape,
    reverse,
    slice,
    slice_axis,
    stack,
    transpose,
    unfold,
)
from thinflow.compiler.prim.reductions import argsort, dot, matmul, reduce, scan
from thinflow.compiler.prim.windows import (
    conv,
    conv_filter_gradient,
    conv_input_gradient,
    window,
    window_max_gradient,
    window_sum_gradient,
)
