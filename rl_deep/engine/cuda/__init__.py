"""The CUDA engine: kernels traced to CUDA C, MLPs in Triton, and other networks in torch."""
