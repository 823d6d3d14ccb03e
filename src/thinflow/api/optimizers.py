"""`tf.optimizers`: importing this module puts `tf.keras.optimizers` in its place."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("thinflow.api.keras").optimizers
