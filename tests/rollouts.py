"""Stepping a task's environments by hand."""

from contextlib import closing

import numpy as np

from rl_deep.engine.base import CompiledEngine, to_numpy
from rl_deep.engine.random import Seed
from rl_deep.envs.base import Transitions


def collect_batches(task, step_count, env_count, engine=None):
    """Take random discrete actions. Return arrays with the axes (step, environment)."""
    engine, rng, steps = engine or CompiledEngine(), np.random.default_rng(0), []
    transitions = task.allocate_transitions(engine, env_count)
    with closing(task.create_envs(engine, env_count, Seed(0))) as envs:
        for _ in range(step_count):
            transitions.action[:] = engine.to_array(
                rng.integers(task.actions.count, size=env_count)
            )
            envs.step(transitions)
            steps.append([to_numpy(field).copy() for field in transitions])
    return Transitions(*map(np.array, zip(*steps, strict=True)))


def collect_steps(task, step_count):
    """Return the transitions of one environment, each with fields of plain Python values."""
    fields = (field[:, 0].tolist() for field in collect_batches(task, step_count, 1))
    return list(map(Transitions, *fields))
