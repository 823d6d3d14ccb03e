"""`tf.version`: the release of TensorFlow that thinflow stands in for."""

from thinflow.core.version import GRAPH_DEF_VERSION as GRAPH_DEF_VERSION
from thinflow.core.version import VERSION as VERSION

GIT_VERSION = "thinflow"
COMPILER_VERSION = "thinflow"
GRAPH_DEF_VERSION_MIN_CONSUMER = 0
GRAPH_DEF_VERSION_MIN_PRODUCER = 0
