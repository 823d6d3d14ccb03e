"""`tf.__internal__.tracking`."""

from thinflow.core.trackable import (
    AutoTrackable,
    Trackable,
    TrackableReference,
    no_automatic_dependency_tracking,
    sticky_attribute_assignment,
)

__all__ = [
    "AutoTrackable",
    "Trackable",
    "TrackableReference",
    "no_automatic_dependency_tracking",
    "sticky_attribute_assignment",
]
