"""`tf.data`: datasets are plans made of ops, and `readers` runs them."""
