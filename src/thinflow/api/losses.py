"""`tf.losses`: importing this module puts `tf.keras.losses` in its place."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("thinflow.api.keras").losses
