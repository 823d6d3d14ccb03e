"""`tensorflow.python.trackable`."""
