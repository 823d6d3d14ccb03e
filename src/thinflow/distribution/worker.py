"""Makes this process a full worker of the job that started it."""

from __future__ import annotations

import functools

from thinflow.distribution import cluster, coordination, remote

__all__ = ["coordination", "join"]


@functools.cache
def join() -> cluster.World | None:
    """Joins once every kind of request has its handler, since others may ask at once."""
    world = cluster.world()
    if world is not None:
        remote.serve()
    return world
