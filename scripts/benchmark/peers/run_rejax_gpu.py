"""rejax on one of the GPU benchmark's workloads. Many seeds run under `vmap`."""

import sys

import jax
import run_rejax
from gpu_workloads import WORKLOADS, serve_measurement
from job import Job


def main(workload: str) -> None:
    algo, env, settings, seed_count = WORKLOADS[workload]
    learner, iterate = getattr(run_rejax, algo)(Job(**settings, env=env, steps=10**9, gamma=0.99))
    if seed_count == 1:
        state = learner.init_state(jax.random.PRNGKey(0))
    else:
        state = jax.vmap(learner.init_state)(jax.random.split(jax.random.PRNGKey(0), seed_count))
        iterate = jax.vmap(iterate)
    iterate = jax.jit(iterate).lower(state).compile()
    state = iterate(state)
    steps_per_call = int(state.global_step.sum())

    def advance() -> int:
        nonlocal state
        state = iterate(state)
        return steps_per_call

    serve_measurement(advance, lambda: jax.block_until_ready(state))


if __name__ == "__main__":
    main(sys.argv[1])
