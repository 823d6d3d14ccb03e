"""TensorFlow's C API: `declarations.txt` binds each C function to the modules here."""
