"""`tf.__operators__`: the functions that some operators stand for in a library's saved models."""

from thinflow.composite.ragged.operators import ragged_getitem
from thinflow.ops.functions.indexing import getitem
from thinflow.ops.functions.operators import add, eq, ne

__all__ = ["add", "eq", "getitem", "ne", "ragged_getitem"]
