"""`tf.compat.v1.keras`: `tf.keras`, with the names of TensorFlow 1 if that is Keras 2."""

import importlib
import sys

_newer = importlib.import_module("thinflow.api.keras")
_is_keras_2 = _newer.__name__.partition(".")[0] == "tf_keras"
sys.modules[__name__] = importlib.import_module("tf_keras.api._v1.keras") if _is_keras_2 else _newer
