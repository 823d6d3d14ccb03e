"""`tf.saved_model.experimental`."""

from thinflow.core.trackable import TrackableResource
from thinflow.persistence.fingerprint import Fingerprint, read_fingerprint
from thinflow.persistence.options import VariablePolicy

__all__ = ["Fingerprint", "TrackableResource", "VariablePolicy", "read_fingerprint"]
