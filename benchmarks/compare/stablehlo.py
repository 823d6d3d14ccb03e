"""Counts what a Keras step asks of XLA, from thinflow and from Keras on JAX. No step is run.

Both programs go through the optimiser of XLA's CPU client, so this needs no GPU.
"""

import argparse
import collections
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

WORKLOADS = [
    "train mlp 1024 float32",
    "train cnn 256 float32",
    "train lstm 256 float32",
    "train transformer 64 mixed_bfloat16",
    "train resnet50 64 mixed_float16",
    "train mobilenet 64 float32",
    "infer resnet50 1 float32",
]
ENGINES = {"thinflow": "tensorflow", "JAX": "jax"}
# These only name or regroup buffers, and start no work on a device.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


class Lowered(BaseException):
    """Carries a program's text out of the call that would have compiled it."""


def from_thinflow(model, kind, x, labels):
    import tensorflow as tf

    def stop(devices, text):
        raise Lowered(text)

    with mock.patch("thinflow.runtime.backends.pjrt.client.executable_for", stop):
        try:
            with tf.device("XLA_CPU:0"):
                model.train_on_batch(x, labels) if kind == "train" else model.predict_on_batch(x)
        except Lowered as lowered:
            return lowered.args[0]


def from_jax(model, kind, x, labels):
    import jax

    groups = [model.trainable_variables, model.non_trainable_variables]
    if kind == "train":
        groups += [model.optimizer.variables, model.metrics_variables]
    state = tuple([jax.ShapeDtypeStruct(v.shape, v.dtype) for v in group] for group in groups)
    if kind == "train":
        return jax.jit(model.train_step, donate_argnums=0).lower(state, (x, labels)).as_text()
    return jax.jit(lambda *given: model.predict_step(*given)[0]).lower(state, x).as_text()


def zeros(initializer, shape, dtype):
    return np.zeros(shape, dtype)


def write_program(workload, path):
    import keras
    import models

    kind, name, batch, policy = workload.split()
    keras.mixed_precision.set_global_policy(policy)
    # Only the shapes of the weights matter, and drawing them would take most of the time.
    with mock.patch.object(keras.initializers.VarianceScaling, "__call__", zeros):
        model = models.build(name)
    model.layers[-1].activation = keras.activations.linear
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    if kind == "train":
        model.optimizer.build(model.trainable_variables)
    x = np.zeros((int(batch), *model.input_shape[1:]), "float32")
    lower = from_jax if keras.backend.backend() == "jax" else from_thinflow
    path.write_text(lower(model, kind, x, np.zeros(len(x), "int32")))


def instructions(hlo):
    """The opcode and type of each instruction, but for those inside fusions and reductions."""
    inner = set(re.findall(r"(?:calls|to_apply|select|scatter)=%?([\w.-]+)", hlo))
    bodies = re.findall(r"^(?:ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S)
    pattern = r"= (\(.*?\)|\S+) ([\w-]+)\("
    return [x for name, body in bodies if name not in inner for x in re.findall(pattern, body)]


def measured(path):
    import jax
    from jaxlib import xla_client

    text, device = path.read_text(), jax.devices("cpu")[0]
    options = xla_client.CompileOptions()
    options.env_option_overrides = [("xla_backend_optimization_level", 0)]  # That is LLVM's.
    executable = device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)
    optimised = executable.hlo_modules()[0].to_string()
    path.with_suffix(".hlo").write_text(optimised)
    kernels = [kind for _, kind in instructions(optimised) if kind not in FREE]
    products = re.findall(r"stablehlo\.(convolution|dot_general).*-> \(?tensor<.*?(b?f\d+)>", text)
    return {
        "ops": len(re.findall(r'= "?(?:stablehlo|chlo)\.(?!constant)', text)),
        "kernels": len(kernels),
        "copies": kernels.count("copy"),
        "MB moved": math.ceil(executable.cost_analysis()["bytes accessed"] / 1e6),
        "donated": len(re.findall(r"tf\.aliasing_output|jax\.buffer_donor", text)),
        "products": dict(collections.Counter(map(" ".join, sorted(products)))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, by the start of their name")
    parser.add_argument("--keep", type=Path, help="a folder for the programs' texts")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    given = parser.parse_args()
    chosen = [each for each in WORKLOADS if each.startswith(tuple(given.names) or "")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)

        def path_of(workload, engine):
            return folder / "_".join([*workload.split(), f"{engine}.mlir"])

        if given.write:
            for workload in chosen:
                write_program(workload, path_of(workload, given.write))
            return
        for engine, backend in ENGINES.items():
            command = [sys.executable, "-m", "thinflow", "run", __file__, *chosen]
            command += ["--keep", folder, "--write", engine]
            subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, check=True)
        for workload in chosen:
            print(workload)
            for engine in ENGINES:
                counts = measured(path_of(workload, engine)).items()
                print(f"  {engine:9}", ", ".join(f"{name} {n}" for name, n in counts), flush=True)


if __name__ == "__main__":
    main()
