"""What Keras and its optimizers use of TensorFlow's training code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow import api as tf
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable
from thinflow.formats import filesystem
from thinflow.persistence.checkpoint_state import write_checkpoint_state

Pairs = Sequence[tuple[Any, Variable]]


class KerasModeKeys:
    TRAIN = "train"
    TEST = "test"
    PREDICT = "predict"


def assign_moving_average(
    variable: Variable,
    value: TensorLike,
    decay: TensorLike,
    zero_debias: bool = True,
    name: str | None = None,
) -> Variable:
    """Moves a variable towards `value`. `zero_debias` corrects for its having started at zero."""
    with tf.name_scope(name or "AssignMovingAvg"):
        rate = tf.cast(1.0 - tf.convert_to_tensor(decay), variable.dtype)
        if not zero_debias:
            return variable.assign_sub((variable - value) * rate)
        with tf.init_scope():
            prefix = variable.name.removesuffix(":0")
            zeros = tf.zeros(variable.shape, variable.dtype)
            biased = tf.Variable(zeros, False, name=f"{prefix}/biased")
            steps = tf.Variable(tf.zeros([], variable.dtype), False, name=f"{prefix}/local_step")
        total = biased.assign_sub((biased - value) * rate)
        return variable.assign(total / (1 - (1 - rate) ** steps.assign_add(1)))


def is_mixed_precision_graph_rewrite_enabled() -> bool:
    """False: there is no such rewrite here."""
    return False


def set_using_mixed_precision_policy(is_using: bool) -> None:
    """Only that rewrite would need to know."""


def register_loss_scale_wrapper(
    optimizer_cls: type, wrapper_fn: Callable[..., object], wrapper_cls: type | None = None
) -> None:
    """Only that rewrite would wrap an optimizer."""


def update_checkpoint_state(
    save_dir: filesystem.Path,
    model_checkpoint_path: filesystem.Path,
    all_model_checkpoint_paths: Sequence[filesystem.Path] | None = None,
    latest_filename: str | None = None,
    save_relative_paths: bool = False,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Records a folder's checkpoints. Paths are always relative, so that the folder can move."""
    paths = list(map(filesystem.as_text, all_model_checkpoint_paths or ()))
    times: dict[str, float | None] = dict.fromkeys(paths)
    times.update(zip(paths, all_model_checkpoint_timestamps or (), strict=False))
    latest = filesystem.as_text(model_checkpoint_path)
    times[latest] = times.pop(latest, None)
    folder = filesystem.as_text(save_dir)
    write_checkpoint_state(folder, times, last_preserved_timestamp, latest_filename)


def get_filtered_grad_fn(grad_fn: Callable[..., Pairs]) -> Callable[..., Pairs]:
    """`grad_fn` without the variables that have no gradient."""
    return lambda *args, **kwargs: [
        pair for pair in grad_fn(*args, **kwargs) if pair[0] is not None
    ]
