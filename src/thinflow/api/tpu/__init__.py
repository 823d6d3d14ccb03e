"""`tf.tpu`. thinflow does not run on TPUs, but libraries import these names."""
