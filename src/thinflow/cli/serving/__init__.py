"""The server behind `thinflow serve`, which speaks the REST API of TensorFlow Serving."""
