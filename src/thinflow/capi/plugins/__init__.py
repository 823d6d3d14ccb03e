"""Plug-ins that are C libraries with TensorFlow's binary interfaces: devices and file systems."""
