"""`tensorflow.python.distribute.parallel_device`."""
