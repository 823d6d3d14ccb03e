"""`tf.types`."""
