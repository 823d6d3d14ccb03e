"""The private modules of TensorFlow that other libraries import, laid out as they are there."""
