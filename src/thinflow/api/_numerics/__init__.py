"""The functions of `tf.math` and `tf.linalg`, apart so that `tf` can load just those it needs."""
