"""`tf.distribute.cluster_resolver`."""

from thinflow.distribution.resolvers import ClusterResolver, TFConfigClusterResolver

__all__ = ["ClusterResolver", "TFConfigClusterResolver"]
