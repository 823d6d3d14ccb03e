"""`tf.sysconfig`: how this TensorFlow was built."""

import collections

__all__ = ["get_build_info"]


def get_build_info() -> collections.OrderedDict[str, bool]:
    """Which vendors' libraries are built in: none."""
    vendors = ("cuda", "rocm", "tensorrt")
    return collections.OrderedDict((f"is_{vendor}_build", False) for vendor in vendors)
