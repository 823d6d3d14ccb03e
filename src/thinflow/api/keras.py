"""`tf.keras`: importing this module puts the real Keras 3, running on thinflow, in its place."""

import importlib
import importlib.util
import os
import sys

import thinflow

if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
    raise ImportError(
        "TF_USE_LEGACY_KERAS asks for Keras 2 (tf_keras), which is built on TensorFlow's private "
        "modules and does not run on thinflow. Unset the variable to use Keras 3."
    )
if importlib.util.find_spec("keras") is None:
    raise ImportError("tf.keras needs the package keras. Install it with `pip install keras`.")
thinflow.install()
sys.modules[__name__] = importlib.import_module("keras._tf_keras.keras")
