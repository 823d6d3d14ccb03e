"""`tf.lite`, which thinflow does not have. Every name in it says what to do instead."""

from typing import NoReturn


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"tf.lite.{name} is not available: thinflow has no TensorFlow Lite converter or "
        "interpreter. Export a SavedModel, with model.export(path) or tf.saved_model.save, and "
        "convert that where TensorFlow is installed, with "
        "tf.lite.TFLiteConverter.from_saved_model(path)."
    )
