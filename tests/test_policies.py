"""Loaded policies: batches, masks, sampling, threads, memory and input validation."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from helpers import create_test_agent, train
from random_policies import (
    create_random_policy,
    get_mask_columns,
    sample_masks,
    sample_observations,
)

import rl_deep
from rl_deep.heads import ActionValueHead, CategoricalHead, GaussianHead, OrderedGaussianHead


def create_observations(policy, row_count):
    return np.random.default_rng(0).normal(size=(row_count, policy.observations.size)).astype("f4")


@pytest.mark.parametrize("env", ["cartpole", "cruise env.resolution=0.5"])
def test_discrete_samples_follow_the_probabilities(env):
    policy = create_test_agent(f"algo=ppo env={env}").create_policy()
    policy.network.flat_parameters[-2:] = 0.3, -0.8  # two logits, or a mean and a log std
    policy.rng, batch = np.random.default_rng(0), create_observations(policy, 1).repeat(20_000, 0)
    counts = np.bincount(policy.act(batch, deterministic=False), minlength=policy.actions.count)
    expected = policy.head.compute_probabilities(policy.outputs(batch[:1]))[0]
    np.testing.assert_allclose(counts / len(batch), expected, atol=0.01)


@pytest.mark.parametrize(("algo", "inverse"), [("ppo", np.positive), ("sac", np.arctanh)])
def test_continuous_samples_have_the_mean_and_std_of_the_outputs(algo, inverse):
    policy = create_test_agent(f"algo={algo} env=pendulum").create_policy()
    policy.network.flat_parameters[:] = 0
    policy.network.flat_parameters[-2:] = 0.4, np.log(0.1)
    policy.rng = np.random.default_rng(0)
    unit = inverse(policy.act(create_observations(policy, 20_000), deterministic=False) / 2)
    assert (unit.mean(), unit.std()) == pytest.approx((0.4, 0.1), abs=0.003)


def test_threads_get_the_outputs_of_one_thread():
    policy = create_test_agent("algo=dqn algo.hidden=[256,256]").create_policy()
    batches = np.split(create_observations(policy, 16_000), 500)
    expected = [policy.outputs(batch).copy() for batch in batches]
    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_array_equal(list(executor.map(policy.outputs, batches)), expected)


def test_memory_does_not_grow_with_the_number_of_batch_sizes():
    policy = create_test_agent("algo=dqn").create_policy()
    batch = create_observations(policy, 300)
    policy.act(batch)
    tracemalloc.start()
    for row_count in range(300):
        assert len(policy.act(batch[:row_count])) == row_count
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e6


@pytest.mark.parametrize(
    ("overrides", "batch", "message"),
    [
        ("algo=dqn", np.zeros((5, 3)), r"shape \(batch, 4\)"),
        ("algo=dqn", np.zeros(4), r"shape \(batch, 4\)"),
        ("algo=dqn", [[0, 0, 0, 0], [0]], r"shape \(batch, 4\)"),
        ("algo=dqn", [[0, 0, np.nan, 0]], "column 2 .* finite"),
        ("algo=dqn", [[0, 1e300, 0, 0]], "column 1 .* finite"),
        ("algo=q_learning", [[3], [16]], "Row 1.* from 0 to 15"),
        ("algo=q_learning", [[-1]], "from 0 to 15"),
        ("algo=dqn env=gridworld", [[0.5]], "from 0 to 15"),
        ("algo=dqn env=gridworld_pixels algo.buffer_size=9", np.zeros((1, 84 * 84)), "uint8"),
    ],
)
def test_an_invalid_batch_is_refused(overrides, batch, message):
    policy = create_test_agent(overrides).create_policy()
    for method in (policy.act, policy.outputs, policy.values):
        with pytest.raises(rl_deep.UserError, match=message):
            method(batch)


def test_a_batch_may_have_any_numeric_dtype_and_layout():
    policy = create_test_agent("algo=dqn").create_policy()
    batch = create_observations(policy, 9)
    for variant in (batch.tolist(), np.asfortranarray(batch), np.broadcast_to(batch, batch.shape)):
        np.testing.assert_array_equal(policy.outputs(variant), policy.outputs(batch))


VECTOR, IMAGE = Box(-1, 1, (2,)), Box(0, 255, (16, 16, 3), np.uint8)
OBSERVATION_SPACES = [
    Discrete(5, start=-2),
    Box(-1, 1, (1,)),
    Box(-1, 1, (2, 2)),
    MultiDiscrete([2, 3]),
    Tuple([Discrete(3), Discrete(4)]),
    Tuple([VECTOR, VECTOR]),
    Tuple([Dict(a=VECTOR), Discrete(2)]),
    Dict(a=Tuple([Discrete(3), VECTOR]), b=IMAGE),
]


@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=str)
@pytest.mark.parametrize("count", [1, 2, 3])  # 2 is also the length of the spaces' own axes
def test_a_batch_gives_the_results_of_its_observations(space, count):
    policy = create_random_policy(space, Box(-9, 9, (2,)), GaussianHead)
    raw = sample_observations(policy, count)
    expected = np.array([policy(observation) for observation in raw])
    assert expected.shape == (count, 2)
    for batch in (raw, concatenate(space, raw, create_empty_array(space, count))):
        np.testing.assert_allclose(policy(batch), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "space", [Discrete(3, start=4), MultiDiscrete([[2, 3]], start=[[1, 5]]), MultiBinary(3)]
)
@pytest.mark.parametrize("joint", [False, True])
def test_batched_actions_are_in_the_batched_space(space, joint):
    policy = create_random_policy(VECTOR, space, partial(CategoricalHead, joint=joint))
    raw = sample_observations(policy, 9)
    assert policy(raw, deterministic=False) in batch_space(space, 9)
    np.testing.assert_array_equal(policy(raw), [policy(observation) for observation in raw])
    assert policy(np.zeros((0, 2))).shape == (0, *space.shape)


@pytest.mark.parametrize(
    ("space", "batch", "message"),
    [
        (VECTOR, np.zeros((4, 3)), r"Row 0 .* shape \(3,\)"),
        (VECTOR, [[0, 0], [0, np.inf]], "Row 1 .* infinite"),
        (VECTOR, (np.zeros(2), {}), "Row 1 .* does not fit"),
        (Discrete(2), [0, 1, 2], "Row 2 .* not in"),
        (Dict(a=VECTOR, b=Discrete(2)), {"a": np.zeros((3, 2)), "b": [0]}, r"lengths: \[3, 1\]"),
        (Dict(a=VECTOR, b=Discrete(2)), {"a": np.zeros((3, 2)), "b": 0}, "structure"),
        (Dict(a=VECTOR, b=Discrete(2)), {"a": np.zeros((3, 2))}, "structure"),
        (Dict(a=VECTOR), [1, 2], "structure"),
    ],
)
def test_an_invalid_raw_batch_is_refused(space, batch, message):
    with pytest.raises(rl_deep.UserError, match=message):
        create_random_policy(space, Discrete(2), ActionValueHead)(batch)


@pytest.mark.parametrize(
    ("space", "create_head", "is_masked"),
    [
        (Discrete(5, start=2), ActionValueHead, True),
        (Discrete(5), CategoricalHead, False),
        (Discrete(7), OrderedGaussianHead, False),
        (MultiDiscrete([3, 4]), partial(CategoricalHead, joint=False), True),
        (MultiDiscrete([3, 4]), partial(ActionValueHead, joint=False), False),
        (MultiDiscrete([3, 4]), CategoricalHead, False),
        (MultiBinary(2), ActionValueHead, False),
    ],
)
def test_no_illegal_action_is_chosen(space, create_head, is_masked):
    policy = create_random_policy(VECTOR, space, create_head, is_masked)
    raw, masks = sample_observations(policy, 500), sample_masks(policy, 500)
    for deterministic in (True, False):
        columns = get_mask_columns(policy, policy(raw, deterministic, masks))
        assert np.take_along_axis(masks, columns, 1).all()
    assert policy(raw[0], True, masks[0]) in space
    if not is_masked:
        np.testing.assert_array_equal(policy(raw, action_mask=np.ones_like(masks)), policy(raw))


@pytest.mark.parametrize("create_head", [CategoricalHead, OrderedGaussianHead])
def test_masked_samples_follow_the_masked_probabilities(create_head):
    policy, mask = create_random_policy(VECTOR, Discrete(4), create_head), [0, 1, 0, 1]
    policy.rng = np.random.default_rng(0)
    actions = policy(np.zeros((10_000, 2)), deterministic=False, action_mask=mask)
    probabilities = policy.predict_probabilities([0, 0], mask)
    assert probabilities[::2].tolist() == [0, 0]
    np.testing.assert_allclose(np.bincount(actions) / len(actions), probabilities, atol=0.015)


def test_a_table_gives_its_values_for_raw_observations():
    policy = create_test_agent("algo=q_learning").create_policy()
    policy.q[3] = 1, 4, 2, 3
    mask = [1, 0, 1, 0]
    assert (policy(3), policy(3, action_mask=mask)) == (1, 2)
    assert (policy.predict_values(3), policy.predict_values([3], mask).tolist()) == (4, [2])
    assert policy.predict_outputs(3, mask).tolist() == [1, -np.inf, 2, -np.inf]
    assert policy.predict_probabilities(3, mask).tolist() == [0, 0, 1, 0]


def test_values_come_from_the_critic_if_there_is_one():
    agent = create_test_agent("algo=ppo env=cartpole")
    agent.critic.network.flat_parameters[:] = 0
    agent.critic.network.flat_parameters[-1] = 2
    agent.critic.return_statistics.update(np.array([[7.0], [13.0]]))
    assert agent.create_policy().predict_values([0, 0, 0, 0]) == 10 + 3 * 2
    with pytest.raises(rl_deep.UserError, match="without a critic"):
        create_random_policy(VECTOR, Discrete(2), CategoricalHead).predict_values([0, 0])


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_dict_observation_may_hold_the_mask(is_masked):
    policy = create_random_policy(Dict(x=Discrete(2)), Discrete(3), CategoricalHead, is_masked)
    masks = np.eye(3, dtype=np.int8)
    raw = [{"x": 0, "action_mask": mask} for mask in masks]
    assert [policy(observation) for observation in raw] == [0, 1, 2]
    assert (
        policy(raw).tolist() == policy({"x": [0] * 3, "action_mask": masks}).tolist() == [0, 1, 2]
    )
    both = policy.predict_probabilities({"x": 0, "action_mask": [1, 1, 0]}, action_mask=[0, 1, 1])
    assert both.tolist() == [0, 1, 0]


class OneLegalAction(gym.Env):
    observation_space = Dict(image=IMAGE, action_mask=MultiBinary(4))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        mask = np.eye(4, dtype=np.int8)[self.np_random.integers(4)]
        return (
            {"image": np.zeros(IMAGE.shape, np.uint8), "action_mask": mask},
            0.0,
            False,
            False,
            {},
        )


def test_a_stacked_mask_entry_applies_its_newest_mask():
    overrides = "algo=dqn steps=8 algo.learning_starts=4 algo.buffer_size=9 env.max_steps=3"
    policy = rl_deep.load(train(f"{overrides} env.frame_stack=2", env=OneLegalAction)["out"])
    env = gym.wrappers.FrameStackObservation(OneLegalAction(), 2)
    raw = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(9))]
    expected = [observation["action_mask"][-1].argmax() for observation in raw]
    batch = concatenate(env.observation_space, raw, create_empty_array(env.observation_space, 10))
    assert [*map(policy, raw)] == policy(raw).tolist() == policy(batch).tolist() == expected


def test_a_mask_in_the_position_of_deterministic_is_refused():
    with pytest.raises(rl_deep.UserError, match="action_mask="):
        create_random_policy(VECTOR, Discrete(2), CategoricalHead)([0, 0], [0, 1])


def test_a_mask_may_have_an_array_for_each_entry():
    policy = create_random_policy(VECTOR, MultiDiscrete([2, 3]), CategoricalHead)
    first, second = ([1, 0], [0, 0, 1]), ([0, 1], [0, 1, 0])
    assert policy([0, 0], action_mask=first).tolist() == [0, 2]
    for masks in ([first, second], tuple(map(np.array, zip(first, second, strict=True)))):
        assert policy(np.zeros((2, 2)), action_mask=masks).tolist() == [[0, 2], [1, 1]]


@pytest.mark.parametrize(
    ("shape", "mask", "message"),
    [
        (2, None, r"trained with action masks.*=\[1\] \* 4"),
        (2, [1, 1, 0, 0], "no legal action for entry 1"),
        (2, [1, 1, 1], r"shape \(4,\)"),
        (2, [[1, 1], 1], r"shape \(4,\)"),
        (2, [1, 2, 1, 1], "must hold 1 or True"),
        (2, [0, -np.inf, 0, 0], "must hold 1 or True"),
        ((2, 2), [[1, 1, 1, 1], [0, 0, 1, 1]], "row 1 of the batch has no legal action"),
        ((2, 2), np.ones((3, 4)), "2 observations, but 3 action masks"),
    ],
)
def test_an_invalid_or_missing_mask_is_refused(shape, mask, message):
    policy = create_random_policy(
        VECTOR, MultiBinary(2), partial(CategoricalHead, joint=False), True
    )
    with pytest.raises(rl_deep.UserError, match=message):
        policy(np.zeros(shape), action_mask=mask)


def test_encoded_rows_show_and_check_their_mask():
    policy = create_random_policy(VECTOR, Discrete(2), ActionValueHead, is_masked=True)
    assert np.isneginf(policy.outputs([[0, 0, 0, 1]])).tolist() == [[True, False]]
    with pytest.raises(rl_deep.UserError, match="no legal action"):
        policy.act([[0, 0, 0, 0]])


def test_continuous_actions_take_no_mask():
    with pytest.raises(rl_deep.UserError, match="needs discrete actions"):
        create_random_policy(VECTOR, VECTOR, GaussianHead)([0, 0], action_mask=[1, 1])
