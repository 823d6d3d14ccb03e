"""`tf.experimental.dtensor`, which Keras imports but thinflow does not have."""

from typing import NoReturn


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"tf.experimental.dtensor.{name} is not available in thinflow.")
