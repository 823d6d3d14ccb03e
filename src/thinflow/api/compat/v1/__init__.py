"""`tf.compat.v1`."""
