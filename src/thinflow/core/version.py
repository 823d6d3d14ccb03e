"""The release of TensorFlow that thinflow stands in for."""

VERSION = "2.22.0"
GRAPH_DEF_VERSION = 2474
