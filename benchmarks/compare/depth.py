"""How compile time and the arena grow with a model's depth. Run it with `thinflow run`."""

import time

import models
import tensorflow as tf

from thinflow.compiler import memory
from thinflow.compiler.extents import hint

plans = []
original_layout = memory.Plan.layout


def recording_layout(plan):
    regions, sizes = original_layout(plan)
    events = [(s.first, hint(s.size)) for s in regions] + [
        (s.last + 0.5, -hint(s.size)) for s in regions
    ]
    live = most = 0
    for _, change in sorted(events):
        live += change
        most = max(most, live)
    plans.append((sum(max(map(hint, each)) for each in sizes), most))
    return regions, sizes


def gradients_of(model):
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x)))
        return tape.gradient(loss, model.trainable_variables)

    return gradients


def main():
    memory.Plan.layout = recording_layout
    x = tf.ones([8, 128, 256])
    print(
        "| Layers | Work | Compilation | Arena | Most bytes live at once |\n" + "| --- " * 5 + "|"
    )
    for depth in (4, 40):
        model = models.build("transformer", depth)
        for work, function in (("Inference", model.__call__), ("Gradients", gradients_of(model))):
            concrete, times = tf.function(function).get_concrete_function(x), []
            for _ in range(2):
                start = time.perf_counter()
                concrete(x)
                times.append(time.perf_counter() - start)
            arena, live = (f"{size / 2**20:.0f} MB" for size in max(plans))
            plans.clear()
            print(f"| {depth} | {work} | {times[0] - times[1]:.1f} s | {arena} | {live} |")


if __name__ == "__main__":
    main()
