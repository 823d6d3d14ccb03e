"""Cluster resolvers for a given cluster, for several together, and for a step of a Slurm job."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from thinflow.distribution.resolvers import ClusterResolver, ClusterSpec


class SimpleClusterResolver(ClusterResolver):
    """Says what it was told."""

    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: Mapping[str, int] | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec) or not isinstance(master, str):
            raise TypeError("cluster_spec must be a tf.train.ClusterSpec, and master a string.")
        self._cluster, self._master, self._accelerators = cluster_spec, master, num_accelerators
        self.task_type, self.task_id = task_type, task_id
        self.environment, self.rpc_layer = environment, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """The address of a task, by default the `master` that it was given."""
        if task_type is not None and task_id is not None:
            return super().master(task_type, task_id, rpc_layer)
        layer = rpc_layer or self.rpc_layer
        return f"{layer}://{self._master}" if layer else self._master

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: object = None
    ) -> dict[str, int]:
        return dict(self._accelerators or {})


class UnionResolver(SimpleClusterResolver):
    """The tasks of several resolvers, one after the other. The first says the rest."""

    def __init__(
        self,
        *args: ClusterResolver,
        rpc_layer: str | None = None,
        task_type: str | None = None,
        task_id: int | None = None,
    ) -> None:
        if not args:
            raise ValueError("At least one ClusterResolver is required.")
        if not all(isinstance(each, ClusterResolver) for each in args):
            raise TypeError("All arguments must be ClusterResolvers.")
        self._resolvers, first, self._own_layer = args, args[0], rpc_layer
        self.task_type, self.rpc_layer = task_type or first.task_type, rpc_layer or first.rpc_layer
        self.task_id = first.task_id if task_id is None else task_id
        self.environment = first.environment

    def cluster_spec(self) -> ClusterSpec:
        parts = [each.cluster_spec().as_dict() for each in self._resolvers]
        jobs: dict[str, object] = {}
        for name in dict.fromkeys(itertools.chain(*parts)):
            groups = [part[name] for part in parts if name in part]
            if all(isinstance(group, list) for group in groups):
                jobs[name] = list(itertools.chain(*groups))
                continue
            pairs = [
                p for g in groups for p in (g.items() if isinstance(g, dict) else enumerate(g))
            ]
            if len(dict(pairs)) < len(pairs):
                raise KeyError(f"Two resolvers have a task of one number in the job {name!r}.")
            jobs[name] = dict(pairs)
        return ClusterSpec(jobs)

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        if task_type is not None and task_id is not None:
            address = self.cluster_spec().task_address(task_type, task_id)
            layer = rpc_layer or self._own_layer
            return f"{layer}://{address}" if layer else address
        return self._resolvers[0].master(rpc_layer=rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: object = None
    ) -> dict[str, int]:
        return self._resolvers[0].num_accelerators(task_type, task_id, config_proto)


def _slurm(name: str) -> str:
    if (value := os.environ.get(f"SLURM_{name}")) is None:
        raise RuntimeError(f"SLURM_{name} is not set. Start the program with srun.")
    return value


def _hosts(text: str) -> Iterator[str]:
    """The names in a list such as "a[08-10,12],b"."""
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", entry)
        choices = [
            _numbers(piece) if odd else [piece]
            for odd, piece in zip(itertools.cycle((0, 1)), pieces)
        ]
        yield from map("".join, itertools.product(*choices))


def _numbers(ranges: str) -> list[str]:
    ends = [part.split("-") for part in ranges.split(",")]
    return [str(n).zfill(len(e[0])) for e in ends for n in range(int(e[0]), int(e[-1]) + 1)]


def _task_counts(text: str) -> list[int]:
    """The numbers in a list such as "2(x3),1"."""
    entries = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in entries for _ in range(int(times or 1))]


class SlurmClusterResolver(ClusterResolver):
    """Reads the variables that `srun` sets. The jobs get tasks in the order of their names."""

    def __init__(
        self,
        jobs: Mapping[str, int] | None = None,
        port_base: int = 8888,
        gpus_per_node: int | None = None,
        gpus_per_task: int | None = None,
        tasks_per_node: int | Mapping[str, int] | None = None,
        auto_set_gpu: bool = True,
        rpc_layer: str | None = "grpc",
    ) -> None:
        if isinstance(tasks_per_node, Mapping):
            counts = dict(tasks_per_node)
        elif tasks_per_node is None:
            given = _task_counts(_slurm("STEP_TASKS_PER_NODE"))
            counts = dict(zip(_hosts(_slurm("STEP_NODELIST")), given, strict=True))
        else:
            counts = dict.fromkeys(_hosts(_slurm("STEP_NODELIST")), tasks_per_node)
        places = [(host, slot) for host in sorted(counts) for slot in range(counts[host])]
        sizes = sorted((jobs or {"worker": int(_slurm("STEP_NUM_TASKS"))}).items())
        tasks = [(job, number) for job, size in sizes for number in range(size)]
        if len(tasks) != len(places):
            raise RuntimeError(f"The jobs have {len(tasks)} tasks, but Slurm has {len(places)}.")
        visible = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
        per_node, crowd = (
            len(visible) if gpus_per_node is None else gpus_per_node,
            max(counts.values()),
        )
        self._gpus = per_node // crowd if gpus_per_task is None else gpus_per_task
        if crowd * self._gpus > per_node:
            raise RuntimeError("Requested more GPUs per node than are available.")
        rank, self._jobs = int(_slurm("PROCID")), {job: list[str]() for job, _ in sizes}
        for (job, _), (host, slot) in zip(tasks, places, strict=True):
            self._jobs[job].append(f"{host}:{port_base + slot}")
        (self.task_type, self.task_id), self.rpc_layer = tasks[rank], rpc_layer
        first = places[rank][1] * self._gpus
        self._own_gpus = range(first, first + self._gpus * auto_set_gpu)

    def cluster_spec(self) -> ClusterSpec:
        """The cluster. With `auto_set_gpu`, this also leaves only the task's own GPUs visible."""
        if self._own_gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self._own_gpus))
        return ClusterSpec(self._jobs)

    def get_task_info(self) -> tuple[str | None, int | None]:
        """The job of this process, and its number there."""
        return self.task_type, self.task_id

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: object = None
    ) -> dict[str, int]:
        return {"GPU": self._gpus}
