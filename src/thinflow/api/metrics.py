"""`tf.metrics`: importing this module puts `tf.keras.metrics` in its place."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("thinflow.api.keras").metrics
