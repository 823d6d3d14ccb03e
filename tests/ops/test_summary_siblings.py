"""The summary ops that only old graphs and other languages' bindings use."""

import subprocess
import sys

PROGRAM = """
import glob, sys
import numpy as np
import tensorflow as tf

ops, folder = tf.raw_ops, sys.argv[1]
values = np.arange(-8, 16, dtype="float32") / 16
sound = {"tag": "sound", "tensor": values.reshape(2, 6, 2), "sample_rate": 8000.0}
# TensorFlow runs the first form only in old graphs.
audio = ops.AudioSummary if "thinflow" in sys.modules else ops.AudioSummaryV2
for made in (ops.TensorSummary(tensor=values, labels=["a"]), audio(**sound)):
    print(tf.compat.v1.Summary.FromString(made.numpy()))
writer = tf.summary.create_file_writer(folder)
into = {"writer": writer._resource, "step": 3}
ops.WriteHistogramSummary(tag="spread", values=values, **into)
ops.WriteAudioSummary(max_outputs=1, **sound, **into)
image = np.where(values > 0.9, np.nan, values).reshape(2, 2, 2, 3)
ops.WriteImageSummary(tag="image", tensor=image, bad_color=[1, 2, 3, 4], **into)
writer.close()
for event in list(tf.compat.v1.train.summary_iterator(glob.glob(folder + "/*")[0]))[1:]:
    for value in event.summary.value:
        if value.HasField("image"):
            print(tf.io.decode_png(value.image.encoded_image_string).numpy().tolist())
            value.image.encoded_image_string = b""
    print(event.step, event.summary)
"""


def test_they_give_what_tensorflow_gives(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    expected, found = (
        subprocess.check_output([sys.executable, *launch, program, tmp_path / str(len(launch))])
        for launch in ([], ["-m", "thinflow", "run"])
    )
    assert found.decode() == expected.decode()
