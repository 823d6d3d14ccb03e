"""Uses the file system of examples/c_plugins, and prints what happens."""

import sys

import tensorflow as tf

gfile = tf.io.gfile
tf.experimental.register_filesystem_plugin(sys.argv[1])
print("project" in gfile.get_registered_schemes())
gfile.makedirs("project://top/a/b")
for mode, text in (("w", "one\n"), ("a", "two\n" * 100_000)):
    with gfile.GFile("project://top/a/text", mode) as file:
        file.write(text)
gfile.copy("project://top/a/text", "project://top/copy")
gfile.rename("project://top/copy", "project://top/moved")
with gfile.GFile("project://top/moved") as file:
    print(file.readline(), file.size(), len(file.read()))
    file.seek(400_000)
    print(file.read(100))
print(sorted(gfile.listdir("project://top")), gfile.isdir("project://top/a"))
print(gfile.exists("project://top/copy"), gfile.stat("project://top/moved").length)
for action in (
    lambda: tf.io.read_file("project://top/absent"),
    lambda: gfile.remove("project://top/absent"),
    lambda: tf.experimental.register_filesystem_plugin(sys.argv[1]),
):
    try:
        action()
    except tf.errors.OpError as error:
        print(type(error).__name__)

with tf.io.TFRecordWriter("project://top/records") as writer:
    writer.write(b"record")
print([each.numpy() for each in tf.data.TFRecordDataset("project://top/records")])
model = tf.Module()
model.weight = tf.Variable(2.0)
model.scale = tf.function(lambda x: x * model.weight, [tf.TensorSpec([])])
for _ in range(2):
    model.weight.assign_add(1.0)
    tf.saved_model.save(model, "project://top/model")
loaded = tf.saved_model.load("project://top/model")
print(loaded.scale(2.0).numpy())
gfile.rmtree("project://top/a")
print(sorted(gfile.listdir("project://top")))
