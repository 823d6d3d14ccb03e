"""`tf.__internal__.tf2`."""


def enabled() -> bool:
    """Whether TensorFlow 2's behaviour is on, which it always is."""
    return True
