"""What a public function is to the values that are not dense tensors."""

import enum


class Role(enum.Enum):
    """A function declares its roles with `overloadable`. Composite types have overloads by role."""

    UNARY = enum.auto()
    """It treats each element of its first argument alone."""
    BINARY = enum.auto()
    """It treats each pair of elements of its first two arguments alone."""
    ASSERTION = enum.auto()
    """It asserts something of each pair of elements of its first two arguments."""
    N_ARY = enum.auto()
    """It is element-wise in the items of its first argument, which is a list."""
    STORED_VALUES = enum.auto()
    """Given a sparse tensor, it is applied to the stored values only."""
    FILL = enum.auto()
    """It makes a tensor of the shape that is its first argument."""
    SEGMENT_REDUCTION = enum.auto()
    """It reduces `data` by unsorted `segment_ids`."""

    # Each of the others is the role of the function of that name, and implies its parameters.
    BINCOUNT = enum.auto()
    BOOLEAN_MASK = enum.auto()
    BROADCAST_TO = enum.auto()
    CONCAT = enum.auto()
    CUMSUM = enum.auto()
    DROPOUT = enum.auto()
    DYNAMIC_PARTITION = enum.auto()
    EMBEDDING_LOOKUP = enum.auto()
    EXPAND_DIMS = enum.auto()
    GATHER = enum.auto()
    GATHER_ND = enum.auto()
    MATMUL = enum.auto()
    ONE_HOT = enum.auto()
    RANK = enum.auto()
    REDUCE_ALL = enum.auto()
    REDUCE_ANY = enum.auto()
    REDUCE_JOIN = enum.auto()
    REDUCE_MAX = enum.auto()
    REDUCE_MEAN = enum.auto()
    REDUCE_MIN = enum.auto()
    REDUCE_PROD = enum.auto()
    REDUCE_STD = enum.auto()
    REDUCE_SUM = enum.auto()
    REDUCE_VARIANCE = enum.auto()
    RESHAPE = enum.auto()
    RESIZE = enum.auto()
    REVERSE = enum.auto()
    SHAPE = enum.auto()
    SIZE = enum.auto()
    SOFTMAX = enum.auto()
    SPLIT = enum.auto()
    SQUEEZE = enum.auto()
    STACK = enum.auto()
    TILE = enum.auto()
    WHERE = enum.auto()


TAKE_LISTS = frozenset({Role.N_ARY, Role.CONCAT, Role.STACK})
"""Functions in these roles find their tensors inside a list."""
