"""What `import tensorflow` finds in a process that inherited `sys.path` from `install()`."""

import importlib
import sys

import thinflow

del sys.modules["tensorflow"]
thinflow.install()
importlib.import_module("tensorflow")
