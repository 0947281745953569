"""Arrays, kernels, networks and the optimizer: the only package that knows about devices."""
