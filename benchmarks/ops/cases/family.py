"""How a case is declared."""

import operator
from collections.abc import Callable
from typing import NamedTuple

RANDOM = None
"""The tolerance of a case whose values are drawn at random, or depend on earlier calls."""


class Case(NamedTuple):
    family: str
    compute: Callable
    """`compute(tf, *inputs)`."""
    inputs: tuple
    tolerance: float | None
    """The error that is allowed in floats, as a part of the largest one."""
    reference: Callable | None = None
    """Gives TensorFlow's result where that of `compute` is unreliable. It is not timed."""


CASES: dict[str, Case] = {}


def family(title):
    """The function that adds a case to a family."""

    def case(name, *inputs, gradient=False, tolerance=1e-3, reference=None, **options):
        """The last of `inputs` may be `compute`. Otherwise `name` is a function in `tf`, perhaps
        with a remark after a comma, which takes the inputs and `options`.

        With `gradient`, another case computes the result and its gradients by all float inputs.
        """
        if callable(inputs[-1]):
            *inputs, compute = inputs
        else:
            find = operator.attrgetter(name.partition(",")[0])

            def compute(tf, *given):
                return find(tf)(*given, **options)

        assert name not in CASES, name
        CASES[name] = Case(title, compute, tuple(inputs), tolerance, reference)
        if gradient:
            CASES[f"{name}, gradient"] = CASES[name]._replace(
                compute=_differentiated(compute), reference=reference and _differentiated(reference)
            )

    return case


def _differentiated(compute):
    def with_gradients(tf, *inputs):
        sources = [x for x in inputs if isinstance(x, tf.Tensor) and x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = tf.nest.flatten(compute(tf, *inputs))[0]
        # An upstream of ones would let a compiler skip the real work.
        found = tape.gradient(result, sources, output_gradients=result)
        return [gradient for gradient in found if gradient is not None]

    return with_gradients
