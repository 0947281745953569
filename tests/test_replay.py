"""The replay buffer against a naive implementation: a list of steps for each environment."""

import numpy as np
import pytest
from helpers import create_test_agent
from probes import Counter

from rl_deep.engine.base import to_numpy
from rl_deep.envs.base import Transitions

GAMMA = 0.9


def compute_window(history, start, n_step):
    total, length = 0.0, 0
    for last in history[start : start + n_step]:
        total += GAMMA**length * last.reward
        length += 1
        if last.terminated or last.truncated:
            break
    return history[start].action[0], total, last.next_obs[0], GAMMA**length * ~last.terminated


@pytest.mark.parametrize(
    ("num_envs", "capacity", "n_step"), [(1, 7, 1), (1, 9, 3), (3, 20, 4), (8, 8, 2), (2, 500, 5)]
)
def test_samples_match_a_naive_replay(engine, num_envs, capacity, n_step):
    rng = np.random.default_rng(capacity)
    sizes = f"algo.buffer_size={capacity} algo.num_envs={num_envs} algo.n_step={n_step}"
    replay = create_test_agent(
        f"algo=dqn gamma={GAMMA} algo.batch_size=400 {sizes}", on=engine, env=Counter
    ).replay
    histories = [[] for _ in range(num_envs)]
    for t in range(14):
        identifiers = np.float32(t * num_envs + np.arange(num_envs))[:, None]
        actions, rewards = rng.integers(2, size=(num_envs, 1)), rng.random(num_envs, np.float32)
        step = Transitions(
            identifiers, actions, rewards, identifiers + 0.5, *(rng.random((2, num_envs)) < 0.15)
        )
        replay.bind_add(Transitions(*map(engine.to_array, step)))()
        for history, *row in zip(histories, *step, strict=True):
            history.append(Transitions(*row))

        obs, action, reward, next_obs, discount, _ = map(to_numpy, replay.sample())
        oldest = max(t + 1 - -(-capacity // num_envs), 0)
        assert set(obs[:, 0]) == set(range(oldest * num_envs, (t + 1) * num_envs))
        expected = [
            compute_window(histories[int(x) % num_envs], int(x) // num_envs, n_step)
            for x in obs[:, 0]
        ]
        actual = np.column_stack([action, reward, next_obs, discount])
        np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-6)
