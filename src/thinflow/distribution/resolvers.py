"""Descriptions of a cluster. Under MPI the addresses only name the tasks; nothing dials them."""

from __future__ import annotations

import json
import os
from typing import Any

from thinflow.formats import protos
from thinflow.runtime.devices import inventory


class ClusterSpec:
    """The addresses of the tasks of each job."""

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster._jobs
        elif isinstance(cluster, protos.ClusterDef):
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        elif not isinstance(cluster, dict):
            raise TypeError(f"cluster must map job names to addresses, but it is {cluster!r}.")
        self._jobs: dict[str, dict[int, str]] = {
            name: {int(i): a for i, a in (t.items() if isinstance(t, dict) else enumerate(t))}
            for name, t in cluster.items()
        }

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"No such job in cluster: {job_name!r}")
        return self._jobs[job_name]

    @property
    def jobs(self) -> list[str]:
        """The names of the jobs."""
        return list(self._jobs)

    def num_tasks(self, job_name: str) -> int:
        """How many tasks a job has."""
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        """The numbers of a job's tasks."""
        return sorted(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        """The address of one task."""
        if task_index not in self._tasks(job_name):
            raise ValueError(f"No task with index {task_index} in job {job_name!r}")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """A job's addresses by number, with `None` for the numbers that it skips."""
        tasks = self._tasks(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """What the constructor takes: a list for each job, or a dict if it skips numbers."""
        lists = {name: self.job_tasks(name) for name in self._jobs}
        return {name: dict(self._jobs[name]) if None in x else x for name, x in lists.items()}

    def as_cluster_def(self) -> Any:
        """The same as a `tf.train.ClusterDef`."""
        jobs = [protos.JobDef(name=name, tasks=tasks) for name, tasks in sorted(self._jobs.items())]
        return protos.ClusterDef(job=jobs)

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._jobs == other._jobs

    def __repr__(self) -> str:
        return f"ClusterSpec({self.as_dict()})"


class ClusterResolver:
    """Says what the cluster is, and which of its tasks this process is."""

    task_type: str | None = None
    task_id: int | None = None
    rpc_layer: str | None = None
    environment = ""

    def cluster_spec(self) -> ClusterSpec:
        """The cluster."""
        raise NotImplementedError

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """The address of a task, by default of this one."""
        task_type, task_id = (
            task_type or self.task_type,
            self.task_id if task_id is None else task_id,
        )
        if task_type is None or task_id is None:
            return ""
        address, layer = (
            self.cluster_spec().task_address(task_type, task_id),
            rpc_layer or self.rpc_layer,
        )
        return f"{layer}://{address}" if layer else address

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: object = None
    ) -> dict[str, int]:
        """How many accelerators of each kind a task has. All are taken to be like this one."""
        kinds = [piece.kind for piece in inventory.hardware(None)]
        return {kind: kinds.count(kind) for kind in kinds if kind != "CPU"}


class TFConfigClusterResolver(ClusterResolver):
    """Reads the variable `TF_CONFIG`."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        except ValueError as error:
            raise ValueError(f"TF_CONFIG is not valid JSON: {error}") from None
        task, self._cluster = config.get("task", {}), ClusterSpec(config.get("cluster", {}))
        self.task_type = task_type or task.get("type")
        self.task_id = int(task["index"]) if task_id is None and "index" in task else task_id
        self.rpc_layer, self.environment = rpc_layer or config.get("rpc_layer"), environment or ""

    def cluster_spec(self) -> ClusterSpec:
        """The cluster."""
        return self._cluster
