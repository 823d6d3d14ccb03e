"""Uses the device of examples/c_plugins, and prints what happens. Any TensorFlow can run it."""

import numpy as np
import tensorflow as tf


def show(label, *tensors):
    print(
        label, [(each.numpy().tolist(), each.device.rpartition("device:")[2]) for each in tensors]
    )


devices = tf.config.list_physical_devices("SIM")
x = tf.constant([[1.0, 2.0], [3.0, 4.0]])
print(devices, tf.config.experimental.get_device_details(devices[0])["device_name"])
show("default", x + x, x * 2.0, tf.zeros([0]) + 1.0)
show("no kernel", tf.sqrt(x * x), tf.cast(x, tf.float64) * 2.0, tf.strings.upper(["a"]))
with tf.device("SIM:1"):
    show("second", (x + x) * x, tf.identity(x), tf.reshape(x * x, [-1]) + 1.0, tf.exp(x * 0.0))
    print(tf.shape(x + x).numpy())
with tf.device("CPU:0"):
    show("host", x + x)

weights = tf.Variable([1.0, 2.0])
before = weights.read_value()
for _ in range(3):
    weights.assign_add([0.5, 1.0])
after = weights.read_value()
weights.assign_add(after)
show("variable", before, after, weights.read_value())
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(weights * weights)
print(tape.gradient(loss, weights).numpy())


@tf.function
def step(value):
    for _ in tf.range(3):
        value = value + value if tf.reduce_sum(value) < 30 else value * 0.5
    weights.assign_add(value[0])
    return value * (value + 1.0)


show("function", step(x), weights.read_value())
print(tf.function(lambda x: tf.sqrt(x))(x * x).numpy().tolist())
for action in (lambda: x + x[0], lambda: tf.fill([5000, 5000], 1.0) + 1.0):
    try:
        action()
    except tf.errors.InvalidArgumentError as error:
        print("only scalars" in error.message)
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError):
        print("too large")
tf.config.set_soft_device_placement(False)
try:
    with tf.device("SIM:0"):
        tf.sqrt(x)
except (tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
    print("not placed")
tf.config.set_soft_device_placement(True)

# Memory is used again while copies and kernels are under way.
total = tf.zeros([2000])
for number in range(100):
    with tf.device(f"SIM:{number % 3 // 2}"):
        total = total + tf.constant(np.full(2000, number, np.float32)) * 2.0
print(set(total.numpy().tolist()))

# Only this device refuses to add a row to a matrix, which shows where a session runs.
for name in ("", "/device:SIM:1", "/device:CPU:0"):
    with tf.Graph().as_default():
        with tf.device(name):
            fed = tf.compat.v1.placeholder(tf.float32)
            count = tf.Variable([[1.0, 2.0]])
            result = count.assign_add([[1.0, 1.0]]) + fed
        with tf.compat.v1.Session() as session:
            session.run(count.initializer)
            print(session.run(result, {fed: 1.0}), session.run(result, {fed: 2.0}))
            try:
                print(session.run(result, {fed: [1.0, 2.0]}))
            except tf.errors.InvalidArgumentError as error:
                print("only scalars" in error.message)
