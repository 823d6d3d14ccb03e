"""`tf.compat.v1.distributions`, which TensorFlow Probability grew out of."""

from thinflow.api.compat.v1.distributions._base import (
    FULLY_REPARAMETERIZED,
    NOT_REPARAMETERIZED,
    Distribution,
    RegisterKL,
    ReparameterizationType,
    kl_divergence,
)
from thinflow.api.compat.v1.distributions._continuous import (
    Beta,
    Dirichlet,
    Exponential,
    Gamma,
    Laplace,
    Normal,
    StudentT,
    Uniform,
)
from thinflow.api.compat.v1.distributions._discrete import (
    Bernoulli,
    Categorical,
    DirichletMultinomial,
    Multinomial,
)

__all__ = ["FULLY_REPARAMETERIZED", "NOT_REPARAMETERIZED", "Bernoulli", "Beta", "Categorical"]
__all__ += ["Dirichlet", "DirichletMultinomial", "Distribution", "Exponential", "Gamma", "Laplace"]
__all__ += ["Multinomial", "Normal", "RegisterKL", "ReparameterizationType", "StudentT", "Uniform"]
__all__ += ["kl_divergence"]
