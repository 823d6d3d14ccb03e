"""`tf.random.experimental`."""

from thinflow import api as tf
from thinflow.api._publishing import publish as _publish
from thinflow.api.random._generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from thinflow.api.random._stateless import Algorithm, stateless_shuffle
from thinflow.api.random._stateless import fold_in as stateless_fold_in
from thinflow.api.random._stateless import split as stateless_split
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

_FIRST_KEY = 498247692

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "index_shuffle",
    "set_global_generator",
    "stateless_fold_in",
    "stateless_shuffle",
    "stateless_split",
]


def index_shuffle(index: TensorLike, seed: TensorLike, max_index: TensorLike) -> Tensor:
    """Where `index` goes in the permutation of `[0, max_index]` that a seed of 2 numbers gives."""
    seed = tf.convert_to_tensor(seed)
    first = tf.cast(tf.fill(tf.shape(seed[..., :1]), _FIRST_KEY), seed.dtype)
    return tf.random_index_shuffle(index, tf.concat([first, seed], -1), max_index)


_publish(globals())
