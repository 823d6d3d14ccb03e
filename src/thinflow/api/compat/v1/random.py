"""`tf.compat.v1.random`."""

from thinflow.api.compat.v1._adapting import namespace

_NAMES = {
    "get_seed": "ops.seeds:",
    "multinomial": "api.compat.v1._operations:",
    "poisson": "random. lam shape dtype seed name",
    "set_random_seed": "random.set_seed",
}

__getattr__, __dir__ = namespace(__name__, "random", _NAMES)
