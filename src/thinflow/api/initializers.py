"""`tf.initializers`: importing this module puts `tf.keras.initializers` in its place."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("thinflow.api.keras").initializers
