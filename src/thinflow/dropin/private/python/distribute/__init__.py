"""`tensorflow.python.distribute`."""
