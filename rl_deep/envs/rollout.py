"""Running a policy on a task, outside training."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from rl_deep.engine.base import CompiledEngine
from rl_deep.engine.random import Seed
from rl_deep.envs.base import Actor, Envs, Task, Transitions


def generate_rollout(
    task: Task,
    act: Actor,
    count: int,
    seed: Seed,
    prepare: Callable[[Envs], None] = lambda envs: None,
) -> Generator[tuple[Transitions, Envs]]:
    """Step `count` environments with `act`, and yield after each step, without end.

    The next step overwrites the transitions. `prepare` is called once, before the first step.
    Closing the generator releases the environments.
    """
    engine = CompiledEngine()
    with closing(task.create_envs(engine, count, seed)) as envs:
        prepare(envs)
        action = act(np.asarray(envs.obs))
        transitions = task.allocate_transitions(
            engine, count, allocate_actions=lambda *_: action.copy()
        )
        while True:
            envs.step(transitions)
            yield transitions, envs
            transitions.action[:] = act(np.asarray(envs.obs))
