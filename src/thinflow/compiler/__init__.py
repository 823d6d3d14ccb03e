"""Primitives, fusion, memory planning and the back ends. Nothing here knows a TensorFlow op."""
