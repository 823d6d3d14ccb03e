"""`tf.distribute.cluster_resolver`."""

from thinflow.distribution.other_resolvers import (
    SimpleClusterResolver,
    SlurmClusterResolver,
    UnionResolver,
)
from thinflow.distribution.resolvers import ClusterResolver, TFConfigClusterResolver

__all__ = ["ClusterResolver", "SimpleClusterResolver", "SlurmClusterResolver"]
__all__ += ["TFConfigClusterResolver", "UnionResolver"]
