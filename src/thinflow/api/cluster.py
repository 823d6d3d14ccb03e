"""`thinflow.cluster`: coordination between the workers of a job."""

from thinflow.distribution.coordination import (
    delete_key_value,
    get_key_value,
    report_error_to_cluster,
    set_key_value,
    wait_at_barrier,
)

__all__ = [
    "delete_key_value",
    "get_key_value",
    "report_error_to_cluster",
    "set_key_value",
    "wait_at_barrier",
]
