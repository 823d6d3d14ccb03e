"""`tf.random`: random tensors, equal to TensorFlow's for equal seeds."""

from thinflow.api._publishing import publish as _publish
from thinflow.api.random import experimental
from thinflow.api.random._generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from thinflow.api.random._stateful import (
    all_candidate_sampler,
    categorical,
    fixed_unigram_candidate_sampler,
    gamma,
    learned_unigram_candidate_sampler,
    log_uniform_candidate_sampler,
    normal,
    poisson,
    shuffle,
    truncated_normal,
    uniform,
    uniform_candidate_sampler,
)
from thinflow.api.random._stateless import (
    Algorithm,
    fold_in,
    split,
    stateless_binomial,
    stateless_categorical,
    stateless_gamma,
    stateless_normal,
    stateless_parameterized_truncated_normal,
    stateless_poisson,
    stateless_truncated_normal,
    stateless_uniform,
)
from thinflow.ops.random.seeds import set_seed

__all__ = [
    "Algorithm",
    "Generator",
    "all_candidate_sampler",
    "categorical",
    "create_rng_state",
    "experimental",
    "fixed_unigram_candidate_sampler",
    "fold_in",
    "gamma",
    "get_global_generator",
    "learned_unigram_candidate_sampler",
    "log_uniform_candidate_sampler",
    "normal",
    "poisson",
    "set_global_generator",
    "set_seed",
    "shuffle",
    "split",
    "stateless_binomial",
    "stateless_categorical",
    "stateless_gamma",
    "stateless_normal",
    "stateless_parameterized_truncated_normal",
    "stateless_poisson",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]

_publish(globals())
