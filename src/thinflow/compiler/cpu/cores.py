"""How many cores a process really has, under its cpuset and its cgroups, beside other workers."""

from __future__ import annotations

import collections
import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Claim(NamedTuple):
    """What one process may use. It is plain data, which workers send each other."""

    kernel: str
    """The same for processes that share cores, even from containers with different host names."""
    cores: list[int]
    quotas: dict[str, float]
    """The cores' worth of time that each enclosing cgroup allows, by the number of that cgroup."""


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8") as file:
        return file.read()
    return ""


def _cgroup_folders(root: str) -> Iterator[str]:
    """This process's cgroups for CPU time and all above them, under cgroup v2 or v1."""
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            names = [name for name in path.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(f"{root}/sys/fs/cgroup", controllers and "cpu", *names[:depth])


def _quotas(root: str) -> dict[str, float]:
    found = {}
    for folder in _cgroup_folders(root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_read(os.path.join(folder, name)) for name in names).split()
        if len(words) == 2 and words[0].isdecimal():  # No quota is "max", or -1.
            found[str(os.stat(folder).st_ino)] = int(words[0]) / int(words[1])
    return found


def own_claim(root: str = "") -> Claim:
    """This process's claim, from the `/proc` and `/sys` under `root`."""
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    kernel = _read(f"{root}/proc/sys/kernel/random/boot_id")
    if not kernel:
        import socket

        kernel = socket.gethostname()
    return Claim(kernel, cores, _quotas(root))


def share_of(own: Claim, everyone: Sequence[Claim] = ()) -> int:
    """The threads for `own`, when each core and each quota is split among all who have it."""
    neighbours = [each for each in everyone if each.kernel == own.kernel] or [own]
    users = collections.Counter(part for each in neighbours for part in (*each.cores, *each.quotas))
    share = int(sum(1 / (users[core] or 1) for core in own.cores) + 1e-6)
    for group, quota in own.quotas.items():
        share = min(share, math.ceil(quota) // (users[group] or 1))
    return max(share, 1)
