"""`tf.summary.experimental`: the default step, and help for writing new kinds of summary."""

from thinflow.api.summary._writers import get_step, set_step, summary_scope, write_raw_pb

__all__ = ["get_step", "set_step", "summary_scope", "write_raw_pb"]
