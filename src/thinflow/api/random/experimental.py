"""`tf.random.experimental`."""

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

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "set_global_generator",
    "stateless_fold_in",
    "stateless_shuffle",
    "stateless_split",
]

_publish(globals())
