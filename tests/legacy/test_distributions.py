"""The distributions of TensorFlow 1 give TensorFlow's results."""

import numpy as np

from in_sessions import in_session, raised
from oracle import program_tests

FUNCTIONS = ["log_prob", "prob", "cdf", "log_cdf", "survival_function", "log_survival_function"]
STATISTICS = ["entropy", "mean", "variance", "stddev", "covariance", "mode", "batch_shape_tensor"]
STATISTICS += ["event_shape_tensor", "is_scalar_batch", "is_scalar_event"]
COUNTS = [[1.0, 3.0, 0.0], [2.0, 1.0, 1.0]]
ODDS = [[0.2, 0.5, 0.3], [0.1, 0.1, 0.8]]


def described(name, points, other=None, same_samples=True, **arguments):
    """All that a distribution says, or which of it is not implemented."""

    def program(v1, session):
        made = getattr(v1.distributions, name)(**arguments, validate_args=True)
        calls = {key: (getattr(made, key), points) for key in FUNCTIONS}
        calls |= {key: (getattr(made, key),) for key in STATISTICS}
        if name == "Dirichlet":
            del calls["mode"]  # It fails in TensorFlow. That of Beta is computed by it here.
        if other:
            second = made.copy(**other)
            calls |= {"kl": (made.kl_divergence, second), "cross": (made.cross_entropy, second)}
        tensors = {key: call[0](*call[1:]) for key, call in calls.items() if not raised(*call)}
        samples = made.sample([2, 3], seed=5)
        drawn = session.run(samples)
        # Where the samples are other ones than TensorFlow's, they have to be possible ones.
        drawn = drawn if same_samples else np.isfinite(session.run(made.log_prob(drawn)))
        shapes = made.batch_shape, made.event_shape, samples.shape
        kind = made.reparameterization_type == v1.distributions.FULLY_REPARAMETERIZED
        return session.run(tensors), drawn, shapes, kind, made.dtype

    program.__name__ = name
    return in_session(program)


@in_session
def checks_and_custom_classes(v1, session):
    made = v1.distributions

    class Point(made.Distribution):
        def __init__(self):
            super().__init__(v1.float32, made.NOT_REPARAMETERIZED, False, True)

        def _prob(self, x):
            return v1.cast(v1.equal(x, 0), v1.float32)

    made.RegisterKL(Point, made.Normal)(lambda a, b, name=None: -b.log_prob(0.0))
    scale = v1.placeholder(v1.float32, [])
    checked = made.Normal(0.0, scale, validate_args=True).stddev()
    undefined = made.Gamma(scale, 1.0, allow_nan_stats=False).mode()
    errors = [raised(session.run, each, {scale: -1}) for each in (checked, undefined)]
    errors.append(raised(made.kl_divergence, made.Normal(0.0, 1.0), Point()))
    normal = made.Normal(1.0, 2.0)
    values = [
        Point().log_prob([0.0, 1.0]),
        made.kl_divergence(Point(), normal),
        normal.quantile(0.9),
    ]
    return errors, session.run(values), made.Normal.param_static_shapes([3])


test_programs = program_tests(
    [
        described("Normal", [[-40.0], [0.5], [9.0]], {"loc": 2.0}, loc=[0.0, 1.0], scale=2.0),
        described("Laplace", [[-3.0], [2.0]], loc=[0.0, 1.0], scale=2.0),
        described("StudentT", [-3.0, 2.0, 0.5], df=[0.5, 1.5, 5.0], loc=1.0, scale=2.0),
        described("Uniform", [[-1.0], [1.5], [4.0]], low=[0.0, 1.0], high=3.0),
        described("Gamma", [[0.5], [2.0]], {"rate": 1.0}, concentration=[0.5, 3.0], rate=2.0),
        described("Exponential", [[0.5], [2.0]], {"rate": 1.0}, rate=[2.0, 0.5]),
        described(
            "Beta",
            [0.2, 0.9],
            {"concentration0": [1.0, 4.0]},
            concentration1=[0.5, 3.0],
            concentration0=[2.0, 2.0],
        ),
        described(
            "Dirichlet", ODDS, {"concentration": ODDS}, concentration=np.float32(COUNTS) + 1.5
        ),
        described("Bernoulli", [[0], [1]], {"probs": 0.4}, probs=[0.1, 0.7]),
        described("Categorical", [[0, 1], [2, 2]], {"logits": COUNTS}, logits=ODDS),
        described("Multinomial", COUNTS, None, False, total_count=4.0, probs=ODDS),
        described("DirichletMultinomial", COUNTS, None, False, total_count=4.0, concentration=ODDS),
        checks_and_custom_classes,
    ],
    tolerance=1e-4,
    reason="Logarithms of gamma functions cancel, in another order than TensorFlow's.",
)
