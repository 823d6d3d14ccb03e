"""`tf.compat.v1.experimental`."""

from thinflow.api.compat.v1._inheriting import inherit

__getattr__, __dir__ = inherit(__name__, "thinflow.api.experimental")


def output_all_intermediates(state: bool | None) -> None:
    """Does nothing. A gradient can be added to a branch or a loop even after a session ran it."""
