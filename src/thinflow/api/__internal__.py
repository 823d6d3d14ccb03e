"""`tf.__internal__`: importing this module puts the one from the table of private names here."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("thinflow.dropin.private").module("__internal__")
