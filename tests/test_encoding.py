"""Observations and actions of unusual spaces: their validation, encoding and storage."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from helpers import create_test_agent, create_test_task, invoke_command, train
from probes import Bandit, Echo, OneState

import rl_deep
from rl_deep.envs.actions import Actions
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import space_to_data
from rl_deep.runs.migrations import migrate_contents

DQN = "algo=dqn steps=500 algo.learning_starts=50 algo.lr=0.01 algo.epsilon_end=0.5"
IMAGE = Box(0, 255, (40, 40, 3), np.uint8)


def create_echo(space, encode_cue):
    return gym.wrappers.TransformObservation(Echo(), encode_cue, space)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Discrete(3), 3, r"3 is not in Discrete\(3\)"),
        (Discrete(3, start=1), 0, "0 is not in"),
        (Discrete(3), 0.5, "0.5 is not in"),
        (Discrete(3), np.nan, "nan is not in"),
        (Discrete(3), (0, {}), "does not fit"),
        (MultiDiscrete([2, 2]), [0, 2], "2 at entry 1"),
        (Box(0, 1, (1,), int), [0.2], r"\[0.2\] is not in Box"),
        (Box(0, 1, (3,)), np.zeros(1, np.float32), r"shape \(1,\).*shape \(3,\)"),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\).*shape \(2, 3\)"),
        (Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (Tuple([Discrete(2)] * 2), (0, 1, 1), "structure"),
        (Dict(a=Discrete(2)), {"b": 0}, "structure"),
        (Dict(a=Tuple([Discrete(2)])), {"a": [2]}, r"observation\['a'\]\[0\] 2"),
        (IMAGE, np.zeros((3, 40, 40), np.uint8), r"shape \(40, 40, 3\) and dtype uint8"),
        (IMAGE, np.ones(IMAGE.shape, np.float32), r"shape \(40, 40, 3\) and dtype uint8"),
        (IMAGE, np.full(IMAGE.shape, 256), "256 at entry 0"),
        (Box(0, 1, (40, 40)), np.full((40, 40), 255, np.uint8), "from 255 to 255"),
    ],
)
def test_a_value_outside_its_space_is_refused(space, value, message):
    with pytest.raises(rl_deep.UserError, match=message):
        Observations(space).encode(value)


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (Box(0, 1, (2,)), [1.5, 0], [1.5, 0]),
        (Box(0, 1, (1,)), 0.5, [0.5]),
        (Discrete(3, start=-1), np.array([1.0]), [2]),
        (Discrete(2, start=2**40), 2**40 + 1, [1]),
        (Tuple([Discrete(2), Discrete(2)]), [True, np.False_], [1, 0]),
    ],
)
def test_harmless_deviations_are_accepted(space, value, expected):
    assert Observations(space).encode(value).tolist() == expected


@pytest.mark.parametrize("learner", ["algo=q_learning", "algo=dqn"])
@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ((1, 0.0, False, False, {}), r"1 is not in Discrete\(1\)"),
        ((0, np.ones(1), False, False, {}), r"`reward` has shape \(1,\).*shape \(\)"),
        ((0, 0.0, False, {}), "must return"),
    ],
)
def test_a_late_invalid_step_is_refused(learner, outcome, message):
    class Late(OneState):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            return outcome if self.step_count == 300 else super().step(action)

    with pytest.raises(rl_deep.UserError, match=f"after 300 steps.*{message}"):
        train(f"{learner} steps=400", env=Late)


def test_a_table_refuses_observations_far_outside_the_bounds_of_its_bins():
    def create_env():
        return create_echo(Box(0, 1, (1,)), lambda cue: np.float32([6 + cue]))

    with pytest.raises(rl_deep.UserError, match=r"far outside Box.*algo\.low"):
        train("algo=q_learning steps=300", env=create_env)
    overrides = "algo=q_learning steps=300 algo.low=[5] algo.high=[7]"
    assert train(overrides, env=create_env)["return_mean"] == 1


def test_more_discrete_values_than_float32_distinguishes_are_refused():
    with pytest.raises(rl_deep.UserError, match="16,777,217 values"):
        create_test_task(env=lambda: create_echo(Discrete(2**24 + 1), abs))


@pytest.mark.parametrize("low", [0, 10**12])
def test_a_table_has_one_bin_for_each_integer(low):
    def create_env():
        return create_echo(Box(low, low + 49, (1,), int), lambda cue: np.array([low + cue + 1]))

    result = train("algo=q_learning steps=300 eval.episodes=20", env=create_env)
    assert (result["return_mean"], result["parameters"]) == (1, 50 * 3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])  # as declared; the values are float64
def test_a_large_offset_keeps_its_signal_in_the_loaded_resumed_and_exported_policy(dtype):
    def encode_cue(cue):
        return np.array([1.7e9 + cue, 0.5])

    def create_env():
        return create_echo(Box(0, np.inf, (2,), dtype), encode_cue)

    result = train(f"{DQN} eval.episodes=20 out=run", env=create_env)
    offset = rl_deep.load("run").observations.encoding.offset
    for steps in (501, 502, 503):  # each part has its own seed, and so its own first observation
        assert rl_deep.train(resume="run", env=create_env, steps=steps)["return_mean"] == 1
    policy = rl_deep.load("run", last=True)
    np.testing.assert_equal(policy.observations.encoding.offset, offset)
    assert (result["return_mean"], offset[1]) == (1, 0)
    assert [policy(encode_cue(cue)) for cue in (-1, 0, 1)] == [-1, 0, 1]
    if dtype == np.float64:
        onnxruntime = pytest.importorskip("onnxruntime")
        invoke_command("export", "run=run", "out=exported")
        session = onnxruntime.InferenceSession("exported/policy.onnx")
        batch = np.array([encode_cue(cue) for cue in (-1, 0, 1)])
        assert session.run(None, {"observation": batch})[0].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("shape", "stack", "expected"),
    [
        ((40, 50), 1, (1, 40, 50, 1)),
        ((84, 84, 6), 1, (1, 84, 84, 6)),
        ((6, 84, 84), 1, (6, 84, 84, 1)),
        ((40, 40, 64), 1, (1, 40, 40, 64)),
        ((64, 40, 40), 1, (64, 40, 40, 1)),
        ((2, 3, 40, 50), 2, (6, 40, 50, 1)),
        ((2, 40, 50, 3), 1, (2, 40, 50, 3)),
        ((40, 128), 40, ()),
        ((7, 7, 3), 1, ()),
        ((32, 32, 3), 1, (1, 32, 32, 3)),
        ((3, 16, 20), 1, (3, 16, 20, 1)),
    ],
)
def test_the_image_layout_is_found(shape, stack, expected):
    images = Observations(Box(0, 255, shape, np.uint8), stack=stack).images
    assert [image.shape for image in images] == ([expected] if expected else [])


def test_a_small_float_matrix_is_not_an_image():
    assert not Observations(Box(-1, 1, (20, 16))).images


def test_decode_inverts_encode():
    vectors = Tuple(
        [Box(-9, 9, (2, 3)), Discrete(3, start=-1), MultiDiscrete([2, 3], start=[5, 6])]
    )
    space = Dict(
        a=vectors, b=Box(0, 100, (16, 16), np.uint8), c=Box(0, 1, (16, 16, 2), bool), seed=0
    )
    observations = Observations(space, mask_size=2)
    for raw in (space.sample() for _ in range(10)):
        np.testing.assert_equal(observations.decode(observations.encode(raw)), raw)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 1, np.uint8), (0, 255, np.uint8), (0, 1, bool), (0, 4095, np.uint16), (-1, 1, np.float32)],
)
def test_an_image_of_any_range_spans_0_to_255(low, high, dtype):
    stored = Observations(Box(low, high, (36, 36), dtype)).to_data()
    observations = Observations.from_data(stored)
    image = np.where(np.eye(36), high, low).astype(dtype)
    expected = 255 * np.eye(36).ravel()
    np.testing.assert_allclose(observations.encode(image), expected, atol=1e-4)


def test_replay_keeps_the_precision_of_a_float_image():
    def create_env():
        return create_echo(Box(0, 1, (36, 36)), lambda _: np.full((36, 36), 1e-3, np.float32))

    agent = create_test_agent("algo=dqn algo.buffer_size=10 algo.batch_size=2", env=create_env)
    agent.collect()
    np.testing.assert_allclose(agent.replay.sample().obs, 0.255, rtol=1e-6)
    agent.close()


@pytest.mark.parametrize(("low", "high", "goal"), [(10, np.inf, 12), (-np.inf, -5, -5.5)])
def test_ppo_explores_inside_a_half_bounded_box(low, high, goal):
    def create_env():
        return Bandit(Box(low, high, (1,)), lambda action: -abs(action[0] - goal))

    result = train("algo=ppo steps=8000 algo.rollout_steps=16 algo.lr=0.003", env=create_env)
    assert rl_deep.load(result["out"])(0) == pytest.approx([goal], abs=0.2)


def test_an_integer_box_is_a_discrete_action_space():
    def create_env():
        return Bandit(Box(-1, 2, (2,), np.int32), lambda action: action[0] - action[1])

    result = train("algo=q_learning steps=1000", env=create_env)
    assert rl_deep.load(result["out"])(0).tolist() == [2, -1]


def test_a_format_1_policy_keeps_its_encoding():
    policy = {
        "observation_space": space_to_data(Box(0, 1, (40, 40, 6), np.uint8)),
        "action_space": space_to_data(Box(0, np.inf, (1,))),
        "names": ((), ()),
        "guard": None,
        "kind": "gaussian",
        "network": {"picture": ()},
    }
    migrate_contents("policy.pt", {"policy": policy}, 1)
    observations = Observations.from_data(policy["observations"])
    assert (observations.images, observations.encode(np.ones((40, 40, 6), int)).max()) == ((), 1)
    scaling = Actions.from_data(policy["actions"]).scaling
    assert (scaling.center.tolist(), scaling.radius.tolist()) == ([0], [1])
