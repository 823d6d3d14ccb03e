"""`tf.autograph.experimental`."""

from __future__ import annotations

from typing import Any

from thinflow.tracing.autograph.conversion import Feature, do_not_convert

__all__ = ["Feature", "do_not_convert", "set_loop_options"]


def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """As the first statement of a loop, gives it those arguments of `tf.while_loop`.

    `shape_invariants` is a list of pairs of a variable and its shape. AutoGraph reads the call
    from the source, so calling it does nothing.
    """
