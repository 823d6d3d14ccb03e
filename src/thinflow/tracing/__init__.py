"""`tf.function`, AutoGraph and structured control flow."""
