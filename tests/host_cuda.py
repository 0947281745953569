"""The CUDA engine without a GPU: its kernels' source is built for the host, with g++."""

import ctypes
import subprocess
import tempfile
from functools import cache

from rl_deep.engine.cuda.engine import CudaEngine, DeviceLimits
from rl_deep.engine.cuda.launcher import Launcher

PREAMBLE = """#include <math.h>
#define __global__
#define __device__
#define __forceinline__
#define __syncthreads()
struct Index { long long x; };
static Index blockIdx, blockDim = {1}, threadIdx;
struct Pointer { void* p; template <class T> operator T*() { return (T*)p; } };
"""


@cache
def build_for_host(source, parameter_count):
    """Threads run one at a time and in reverse, which exposes a dependency between them."""
    arguments = ", ".join(f"Pointer{{p[{k}]}}" for k in range(parameter_count))
    last_thread = source.block_count * source.block_size - 1
    driver = f"""
    extern "C" void run(void** p) {{
        for (blockIdx.x = {last_thread}; blockIdx.x >= 0; blockIdx.x--) {source.name}({arguments});
    }}"""
    with tempfile.TemporaryDirectory() as directory:
        command = ["g++", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{directory}/k.so"]
        subprocess.run(command, input=PREAMBLE + source.code + driver, text=True, check=True)
        return ctypes.CDLL(f"{directory}/k.so").run


class HostLauncher(Launcher):
    """Triton kernels run only where TRITON_INTERPRET=1."""

    def __init__(self):
        self.sources = []

    def launch_source(self, source, tensors):
        self.sources.append(source)
        pointers = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
        build_for_host(source, len(tensors))(pointers)

    def launch_triton(self, kernel, grid, *arguments, **options):
        kernel[grid](*arguments, **options)


def create_host_engine(launcher=None, supports_triton=False, shared_memory_bytes=227 * 1024):
    limits = DeviceLimits(supports_triton, shared_memory_bytes)
    return CudaEngine("cpu", launcher=launcher or HostLauncher(), limits=limits)
