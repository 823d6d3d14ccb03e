"""Random numbers equal TensorFlow's for equal seeds, eagerly and compiled."""

import numpy as np
import pytest

from op_table import case, floats, table_tests
from oracle import assert_same_outcome, program_tests

KEYED = {"key": np.uint64([2**63 + 5]), "counter": np.uint64([2**64 - 2, 7]), "alg": 1}
FLOATS = ["float16", "bfloat16", "float32", "float64"]

test_ops = table_tests(
    [
        *(case("StatelessRandomUniformV2", shape=[3, 5], **KEYED, dtype=kind) for kind in FLOATS),
        *(case("StatelessRandomNormal", shape=[7], seed=[-1, 2], dtype=kind) for kind in FLOATS),
        case("StatelessRandomUniformV2", shape=[0, 2], **KEYED),
        case("StatelessRandomUniformV2", shape=[2], **KEYED | {"alg": 2}),
        case("StatelessRandomUniform", shape=[2], seed=[1, 2, 3]),
        case("StatelessTruncatedNormal", shape=[90], seed=[1, 2]),
        case("StatelessRandomUniformFullIntV2", shape=[5], **KEYED),
        case("StatelessRandomUniformIntV2", shape=[9], **KEYED, minval=-5, maxval=2**31 - 1),
        case("StatelessRandomUniformIntV2", shape=[9], **KEYED, minval=5, maxval=5),
        case("StatelessRandomGetKeyCounter", seed=[-3, 4]),
        case("StatelessRandomGammaV3", shape=[4, 3], **KEYED, alpha=[0.4, 1.0, 6.0]),
        case("StatelessMultinomial", logits=floats(2, 5), num_samples=7, seed=[1, 2]),
        case("StatelessShuffle", value=list(range(9)), **KEYED),
    ]
)

STATEFUL = [
    lambda tf: tf.random.uniform([2, 3], -1, 4),
    lambda tf: tf.random.uniform([5], 3, 2**40, "int64", seed=2),
    lambda tf: tf.random.normal([5], 1, 2),
    lambda tf: tf.random.truncated_normal([40], dtype="float64"),
    lambda tf: tf.random.shuffle(tf.range(10), seed=1),
    lambda tf: tf.random.categorical([[0.0, 1, 2]], 6, seed=1),
    lambda tf: tf.random.gamma([3], [0.5, 2.0], 3.0, seed=1),
    lambda tf: tf.random.poisson([3], [0.5, 40.0], seed=1),
    lambda tf: tf.nn.dropout(tf.ones([3, 4]), 0.4),
    lambda tf: tuple(tf.random.log_uniform_candidate_sampler([[1], [4]], 1, 4, True, 20)),
    lambda tf: tuple(tf.random.uniform_candidate_sampler([[1], [4]], 1, 4, False, 20)),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("draw", STATEFUL)
def test_sequence_under_a_global_seed(draw, traced):
    def program(tf):
        tf.random.set_seed(5)
        run = tf.function(lambda: draw(tf)) if traced else lambda: draw(tf)
        drawn = [run(), run()]
        tf.random.set_seed(None)
        return drawn

    assert_same_outcome(program)


def generator_methods(tf):
    generator = tf.random.Generator.from_seed(7)
    return [
        generator.normal([3]),
        generator.uniform([2], 1, 9, "int32"),
        generator.truncated_normal([3]),
        generator.binomial([4, 2], [5.0, 90.0], 0.3),
        generator.make_seeds(2),
        [child.uniform([2]) for child in generator.split(2)],
        tf.identity(generator.state),
    ]


def compiled_generator_carries(tf):
    generator = tf.random.Generator.from_state([-5, 0, 9], "philox")
    draw = tf.function(lambda: generator.normal([3]) + generator.uniform([3]))
    return draw(), draw(), tf.identity(generator.state)


def bounded_normal_and_its_gradient(tf):
    given = [tf.constant(x) for x in ([0.0, 1.0], 2.0, [-1.0, -4.0], [0.5, 6.0])]
    with tf.GradientTape() as tape:
        tape.watch(given)
        drawn = tf.random.stateless_parameterized_truncated_normal([3, 2], [1, 2], *given)
    # TensorFlow's gradients for the mean and the deviation leave out that the limits stay put.
    of_mean, _, of_low, of_high = tape.gradient(drawn, given)
    if tf.__name__ == "thinflow":
        np.testing.assert_allclose(of_mean + of_low + of_high, [3, 3], 1e-5)
    return drawn, of_low, of_high


def bounded_normals_by_each_method(tf):
    low = np.tile(np.float32([-np.inf, -2, -0.5, 0.3, 3, -9]), 20)
    high = np.tile(np.float32([-1, 2, 0.5, 0.6, np.inf, -8]), 20)
    draw = tf.random.stateless_parameterized_truncated_normal
    return [
        draw([5, 120], [1, 2], *np.array([0, 1], x), low.astype(x), high.astype(x)) for x in "fd"
    ]


test_programs = program_tests(
    [
        bounded_normals_by_each_method,
        lambda tf: tf.random.experimental.index_shuffle(np.arange(50), [3, 4], 3 << 40),
        generator_methods,
        compiled_generator_carries,
        bounded_normal_and_its_gradient,
        lambda tf: tf.random.stateless_uniform([4], [1, 2], 2, 3, alg="philox"),
        lambda tf: tf.random.stateless_poisson([4, 2], [1, 2], [3.0, 50.0]),
        lambda tf: tf.random.stateless_binomial([4, 2], [1, 2], [6.0, 80.0], [0.8, 0.4]),
        lambda tf: tf.random.split([1, 2], 3),
        lambda tf: tf.random.fold_in([1, 2], 5),
        lambda tf: tf.nn.experimental.stateless_dropout(tf.ones([2, 4]), 0.5, [1, 2]),
        lambda tf: tf.random.uniform([2], dtype="int32"),
    ]
)
