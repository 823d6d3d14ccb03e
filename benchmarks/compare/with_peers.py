"""One workload on another engine, in float32. It has the arguments of with_tensorflow.py."""

import os
import sys

import numpy as np
from measuring import measure, samples

engine, folder, workload, *names = sys.argv[1:]
SHAPES = {
    **{"matmul": (1024, 1024), "fused": (2048, 1024), "loop": (64,), "call": (16,)},
    **{"eager": (16,), "tape": (32, 64), "attention": (3, 8, 2048, 64)},
}


def onnxruntime(name):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(f"{folder}/{name}.onnx")
    measure(lambda x: session.run(None, {"x": x}), samples(*session.get_inputs()[0].shape))


def openvino(name):
    import openvino

    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    model = openvino.Core().compile_model(f"{folder}/{name}.onnx", "CPU", hints)
    measure(model, samples(*model.input().shape))


def jax(name=None):
    import jax

    if name:
        os.environ["KERAS_BACKEND"] = "jax"
        import models

        return models.train(name, True)

    def swing(_, state):
        speed = state[1] - 1e-3 * jax.numpy.sin(state[0])
        return state[0] + 1e-3 * speed, speed

    nn = jax.nn
    functions = {
        "matmul": lambda x: x @ x,
        "fused": lambda x: nn.softmax(nn.gelu(nn.standardize(x, epsilon=1e-5), False)),
        "attention": lambda x: nn.softmax(x[0] @ x[1].mT / 8) @ x[2],
        "loop": lambda x: jax.lax.fori_loop(0, 2000, swing, (x, 0 * x))[0],
        "call": lambda x: x * 2 + 1,
    }
    function, inputs = jax.jit(functions[workload]), samples(*SHAPES[workload])
    return measure(lambda x: np.asarray(function(x)), list(map(jax.numpy.asarray, inputs)))


def _train_torch(torch, name):
    """With PyTorch's own layers, which are faster than Keras's on it."""
    nn = torch.nn

    def block(before, after):
        parts = nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)
        return [nn.Conv2d(before, after, 3, padding="same", bias=False), *parts]

    encoder = nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True)
    shape, parts, features, width = {
        "mlp": ((128, 784), [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256)], torch.relu, 256),
        "cnn": ((64, 3, 32, 32), block(3, 32) + block(32, 64) + block(64, 128), nn.Flatten(), 2048),
        "transformer": (
            (8, 128, 256),
            [nn.TransformerEncoder(encoder, 4)],
            lambda y: y.mean(1),
            256,
        ),
        "lstm": ((32, 100, 32), [nn.LSTM(32, 128, batch_first=True)], lambda y: y[0][:, -1], 128),
    }[name]
    body, head, labels = nn.Sequential(*parts), nn.Linear(width, 10), torch.arange(shape[0]) % 10
    adam = torch.optim.Adam([*body.parameters(), *head.parameters()], fused=True)

    def step(x):
        adam.zero_grad()
        nn.functional.cross_entropy(head(features(body(x))), labels).backward()
        adam.step()

    inputs = list(map(torch.from_numpy, samples(*shape)))
    if name == "cnn":
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    measure(step, inputs)


def pytorch(name=None):
    import torch

    if name:
        return _train_torch(torch, name)
    nn = torch.nn.functional
    weights = [torch.tensor(each / 8, requires_grad=True) for each in samples(64, 64)]

    def eager(x):
        y = x
        for _ in range(50):
            y = (y * x + x).tanh()
        return y

    def tape(x):
        for each in weights:
            x = (x @ each).tanh()
        return torch.autograd.grad((x * x).mean(), weights)[0]

    function = {
        "matmul": lambda x: x @ x,
        "fused": lambda x: nn.gelu(nn.layer_norm(x, [1024])).softmax(1),
        "attention": lambda x: nn.scaled_dot_product_attention(*x[:, None]),
        "eager": eager,
        "tape": tape,
    }[workload]
    inputs = list(map(torch.from_numpy, samples(*SHAPES[workload])))
    return measure(lambda x: function(x).numpy(), inputs, 150 if workload == "eager" else 1)


globals()[engine.lower().replace(" ", "")](*names)
