"""`tf.distribute.experimental`."""

from thinflow.distribution.collectives import CommunicationImplementation, CommunicationOptions
from thinflow.distribution.strategy import ValueContext

__all__ = ["CommunicationImplementation", "CommunicationOptions", "ValueContext"]
