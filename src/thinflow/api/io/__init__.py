"""`tf.io`: files, records, parsing and codecs."""
