"""`tensorflow.python`."""
