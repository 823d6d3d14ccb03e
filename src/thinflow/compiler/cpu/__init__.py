"""The CPU back end: kernels as explicit vector IR, and the native driver that runs them."""
