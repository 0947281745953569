import numpy as np
import pytest

from rl_deep.algos.critic import compute_gae
from rl_deep.algos.reinforce import mark_early_episodes
from rl_deep.engine.base import to_numpy
from rl_deep.equations.normalization import RunningMeanStd


def run_gae(engine, arrays, gae_lambda):
    out = engine.zeros(arrays[0].shape)
    engine.create_kernel(compute_gae)(*map(engine.to_array, arrays), 0.9, gae_lambda, out)
    return to_numpy(out)


def sample_rollout(seed):
    rng = np.random.default_rng(seed)
    return [*rng.normal(size=(3, 20, 3)).astype(np.float32), *(rng.random((2, 20, 3)) < 0.15)]


@pytest.mark.parametrize("gae_lambda", [0.0, 0.8, 1.0])
def test_gae_is_the_weighted_sum_of_an_episodes_td_errors(engine, gae_lambda):
    arrays = reward, value, next_value, terminated, truncated = sample_rollout(0)
    delta = reward + 0.9 * next_value * ~terminated - value
    expected = np.zeros_like(delta)
    for start, i in np.ndindex(delta.shape):
        for t in range(start, len(delta)):
            expected[start, i] += (0.9 * gae_lambda) ** (t - start) * delta[t, i]
            if terminated[t, i] or truncated[t, i]:
                break
    np.testing.assert_allclose(run_gae(engine, arrays, gae_lambda), expected, atol=1e-5)


@pytest.mark.parametrize("flag", [3, 4], ids=["terminated", "truncated"])
def test_the_next_episode_leaves_this_ones_advantages_alone(engine, flag):
    arrays = sample_rollout(1)
    arrays[flag][9] = True
    before = run_gae(engine, arrays, 0.95)
    arrays[0][10:] += 100
    arrays[1][10:] -= 50
    np.testing.assert_array_equal(run_gae(engine, arrays, 0.95)[:10], before[:10])


def test_episodes_count_by_when_they_begin(engine):
    ends = np.array([[0, 0, 1, 0, 0, 1], [0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0]], bool).T
    counts = engine.zeros((6, 3))
    engine.create_kernel(mark_early_episodes)(
        3, engine.to_array(ends), engine.to_array(ends & False), counts
    )
    assert counts.T.tolist() == [[1] * 6, [1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 0]]


def test_statistics_match_numpy(engine):
    data = np.random.default_rng(0).normal([1000, 0, 5], [0.1, 30, 0], (100, 3)).astype(np.float32)
    statistics = RunningMeanStd(engine, 3)
    for part in np.split(data, [1, 8, 60]):
        statistics.update(engine.to_array(part))
    np.testing.assert_allclose(to_numpy(statistics.mean), data.mean(0, float))
    expected = [*1 / data.std(0, float)[:2], 1]
    np.testing.assert_allclose(to_numpy(statistics.get_inverse_std()), expected, rtol=1e-6)
