"""The stand-in for TensorFlow: importing it switches this process to thinflow.

`thinflow link` installs it. Child processes of `thinflow.install()` find it on their path.
"""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)

del sys.modules["tensorflow"]
if importlib.util.find_spec("thinflow") is not None:
    importlib.import_module("thinflow").install()
elif _HERE.endswith(os.path.join("dropin", "path")):
    # The Python of another environment has inherited the path. It keeps its own TensorFlow.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
else:
    raise ImportError("This `tensorflow` is a stand-in for thinflow, which is not installed.")
importlib.import_module("tensorflow")
