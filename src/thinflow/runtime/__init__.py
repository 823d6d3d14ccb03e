"""Running graphs: specialisation, executables and the op-by-op interpreter."""
