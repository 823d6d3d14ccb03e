"""`tf.keras`: importing this module puts the real Keras, running on thinflow, in its place.

That is Keras 3, or Keras 2 if `TF_USE_LEGACY_KERAS` is set.
"""

import importlib
import importlib.util
import os
import sys

import thinflow

_LEGACY = os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true")
_PACKAGE, _INSIDE = ("tf_keras", "api._v2.keras") if _LEGACY else ("keras", "_tf_keras.keras")

if importlib.util.find_spec(_PACKAGE) is None:
    advice = "`thinflow link` and `pip install tf-keras`" if _LEGACY else "`pip install keras`"
    raise ImportError(f"tf.keras needs the package {_PACKAGE}. Install it with {advice}.")
thinflow.install()
sys.modules[__name__] = importlib.import_module(f"{_PACKAGE}.{_INSIDE}")
