"""`tf.nn.experimental`."""

from thinflow.api._publishing import publish as _publish
from thinflow.api.nn._dropout import general_dropout, stateless_dropout

__all__ = ["general_dropout", "stateless_dropout"]

_publish(globals())
