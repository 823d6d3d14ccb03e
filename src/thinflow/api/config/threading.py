"""`tf.config.threading`: how many threads do the work."""

from thinflow.compiler.cpu import threads

__all__ = [
    "get_inter_op_parallelism_threads",
    "get_intra_op_parallelism_threads",
    "set_inter_op_parallelism_threads",
    "set_intra_op_parallelism_threads",
]

_inter_op_threads = 0


def get_intra_op_parallelism_threads() -> int:
    """The number of threads that share one op, or 0 for as many as there are cores."""
    return threads.get_threads()


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets the number of threads that share one op. It can be changed at any time."""
    threads.set_threads(num_threads)


def get_inter_op_parallelism_threads() -> int:
    """The limit on ops of one graph that run at once, or 0 for none."""
    return _inter_op_threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Limits the ops of one graph that run at once. They run one by one, within any limit."""
    global _inter_op_threads
    _inter_op_threads = num_threads
