"""Describe the hardware and software that the figures belong to."""

import os
import platform
import sys
from pathlib import Path

from measure import run_command

OUR_PACKAGES = ["rl-deep", "numba", "numpy", "scipy", "torch", "gymnasium"]
PEER_PACKAGES = ["stable-baselines3", "sbx-rl", "rejax", "gymnax", "jax", "torch", "numpy"]

# Asked of child processes, because their interpreter or environment differs from this one's.
VERSIONS = """
import sys
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in sys.argv[1:]))
"""
BLAS = """
import scipy.linalg, threadpoolctl
pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
names = {f"{p['internal_api']} {p['version']} ({p.get('architecture', 'default')})" for p in pools}
print(", ".join(sorted(names)) or "unknown")
"""


def describe_machine(peers: Path) -> str:
    facts = {
        "CPU": f"{cpu_name()}, {os.cpu_count()} logical cores",
        "BLAS (kernel)": run_command([sys.executable, "-c", BLAS]),
        "Python": platform.python_version(),
        "Ours": run_command([sys.executable, "-c", VERSIONS, *OUR_PACKAGES]),
        "Peers": run_command([str(peers), "-c", VERSIONS, *PEER_PACKAGES]),
    }
    return "\n".join(f"- {name}: {fact.strip()}" for name, fact in facts.items())


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
