"""`tf.version`: the release of TensorFlow that thinflow stands in for."""

from thinflow.core.version import VERSION as VERSION

GIT_VERSION = "thinflow"
COMPILER_VERSION = "thinflow"
GRAPH_DEF_VERSION = 2474
GRAPH_DEF_VERSION_MIN_CONSUMER = 0
GRAPH_DEF_VERSION_MIN_PRODUCER = 0
