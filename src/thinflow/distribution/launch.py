"""Starts the workers of a job, and tells a process whether it is one. Importing it is cheap."""

from __future__ import annotations

import os
import shutil
import sys
from typing import NoReturn

# As MPICH and Intel MPI, Open MPI, and Slurm's srun give it. The others may run inside srun.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
JOINED = "THINFLOW_WORKER_PID"
"""Set by a worker, since the programs that it starts inherit the launcher's variables."""


def stated_size() -> int:
    """How many tasks the innermost launcher says that it started."""
    return next((int(os.environ[name]) for name in _SIZES if os.environ.get(name)), 1)


def is_worker() -> bool:
    """Whether a launcher started this very process as one of several."""
    own = str(os.getpid())
    return os.environ.get(JOINED, own) == own and stated_size() > 1


def launch(workers: int, arguments: list[str]) -> NoReturn:
    """Replaces this process by `mpiexec`, which runs `thinflow run ARGUMENTS` that many times."""
    # The one beside the interpreter belongs to the MPI library that mpi4py will load.
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    mpiexec = shutil.which("mpiexec", path=folders)
    if mpiexec is None:
        raise FileNotFoundError(
            "Several workers need mpiexec. Install mpi4py and mpich, or thinflow's extra `mpi`."
        )
    os.environ.pop(JOINED, None)
    command = [sys.executable, "-m", "thinflow", "run", *arguments]
    os.execv(mpiexec, [mpiexec, "-n", str(workers), *command])
