"""Conversion to LiteRT, the engine for phones that TensorFlow calls `tf.lite`."""
