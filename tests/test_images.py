"""Learning from images, and the replay buffer that stores each frame once."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.wrappers import TransformObservation
from helpers import create_test_agent, create_test_task, train
from probes import OneState
from torch import nn

import rl_deep
from rl_deep.algos.replay import Batch
from rl_deep.engine.base import to_numpy
from rl_deep.engine.state import count_bytes
from rl_deep.envs.base import Transitions


class NumberedFrames(gym.Env):
    """Each frame is a unique uniform color, which identifies the step and the instance."""

    observation_space, action_space = Box(0, 255, (36, 36, 2), np.uint8), Discrete(2)

    def __init__(self, end_probability):
        self.end_probability, self.frame_count, self.instance_id = end_probability, 0, None

    def create_frame(self):
        self.frame_count += 1
        return np.full((36, 36, 2), [self.frame_count, self.instance_id], np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.instance_id = self.instance_id or self.np_random.integers(1, 256)
        return self.create_frame(), {}

    def step(self, action):
        return (
            self.create_frame(),
            self.np_random.random(),
            *(self.np_random.random(2) < self.end_probability),
            {},
        )


def create_mixed_frames(end_probability):
    """Two images of different dtypes, each after a vector."""
    vector = Box(0, 999, (2,))
    space = Tuple([vector, NumberedFrames.observation_space, Discrete(2), Box(0, 1, (16, 16, 1))])

    def expand(frame):
        return frame[0, 0] + np.float32(0.25), frame, frame[0, 0, 0] % 2, frame[:16, :16, :1] / 300

    return TransformObservation(NumberedFrames(end_probability), expand, space)


@pytest.mark.parametrize("create_env", [NumberedFrames, create_mixed_frames])
@pytest.mark.parametrize(
    ("stack", "num_envs", "n_step", "end_probability"),
    [(1, 1, 1, 0.5), (4, 2, 3, 0.1), (3, 1, 2, 0.3)],
)
def test_frame_replay_matches_a_naive_one(
    engine_name, create_env, stack, num_envs, n_step, end_probability
):
    agent = create_test_agent(
        f"algo=dqn engine={engine_name} algo.num_envs={num_envs} algo.n_step={n_step} gamma=0.9 "
        f"env.frame_stack={stack} algo.buffer_size=20 algo.batch_size=30 algo.hidden=[]",
        env=lambda: create_env(end_probability),
    )
    steps, sampled = {}, set()  # by observation
    for _ in range(40):
        agent.collect()
        for step in map(
            Transitions._make, zip(*(to_numpy(x).copy() for x in agent.transitions), strict=True)
        ):
            steps[step.obs.tobytes()] = step
        for sample in map(Batch._make, zip(*map(to_numpy, agent.replay.sample()), strict=True)):
            key, total, length = sample.obs.tobytes(), 0, 0
            sampled.add(key)
            assert steps[key].action == sample.action
            while length < n_step and key in steps:  # an episode's last frame has no step
                step = steps[key]
                key, total = step.next_obs.tobytes(), total + 0.9**length * step.reward
                length += 1
            assert sample.next_obs.tobytes() == key
            discount = 0 if step.terminated else 0.9**length
            assert (sample.reward, sample.discount) == pytest.approx((total, discount), rel=1e-5)
    assert len(sampled) >= 30


@pytest.mark.parametrize(
    ("create_env", "step_bytes"),
    [(NumberedFrames, 36 * 36 * 2), (create_mixed_frames, 36 * 36 * 2 + 4 * 16 * 16)],
)
def test_each_frame_is_stored_once_in_its_own_dtype(create_env, step_bytes):
    agent = create_test_agent(
        "algo=dqn env.frame_stack=4 steps=200 algo.learning_starts=999 algo.buffer_size=200",
        env=lambda: create_env(0),
    )
    agent.learn(200)
    assert count_bytes(agent.replay) < 1.05 * 200 * step_bytes


class ImageAndSign(gym.Env):
    """One step. The right action is the product of two signs: one in an image, one in a vector."""

    observation_space = Dict(image=Box(0, 255, (16, 16, 1), np.uint8), state=Box(999, 1001, (1,)))

    def __init__(self, action_space):
        self.action_space = action_space

    @staticmethod
    def create_observation(image_sign, state_sign):
        image = np.zeros((16, 16, 1), np.uint8)
        image[:8] = 255
        return {"image": image[::image_sign], "state": np.float32([1000 + state_sign / 10])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs = self.np_random.choice([-1, 1], 2)
        return self.create_observation(*self.signs), {}

    def step(self, action):
        reward = np.sum(action) * self.signs.prod()
        return self.create_observation(*self.signs), reward, True, False, {}


OFF_POLICY = "steps=200 algo.learning_starts=50 algo.batch_size=16 algo.buffer_size=500"


@pytest.mark.parametrize(
    ("overrides", "action_space"),
    [
        (f"algo=dqn {OFF_POLICY}", Discrete(3, start=-1)),
        (
            "algo=ppo steps=1500 algo.rollout_steps=8 algo.epochs=4 algo.activation=relu",
            Discrete(3, start=-1),
        ),
        (
            f"algo=sac {OFF_POLICY} algo.initial_alpha=0.05 algo.lr=0.001 algo.hidden=[64]",
            Box(-1, 1, (1,)),
        ),
    ],
)
def test_an_image_and_a_vector_are_learned_together_and_resume(overrides, action_space):
    def create_env():
        return ImageAndSign(action_space)

    result = train(f"{overrides} out=run", env=create_env)
    rl_deep.train(resume="run", env=create_env, steps=result["steps"] + 1)
    batch = [ImageAndSign.create_observation(a, b) for a in (-1, 1) for b in (-1, 1)]
    actions = rl_deep.load("run", last=True)(batch, deterministic=True)
    assert actions.round().ravel().tolist() == [1, -1, -1, 1]


def test_a_user_module_receives_the_pixels_and_then_the_vector():
    inputs = []

    class Recorder(nn.Linear):
        def forward(self, x):
            inputs.append(x)
            return super().forward(x)

    space = Tuple([Discrete(2), Box(0, 255, (16, 16), np.uint8)])
    agent = create_test_agent(
        "algo=ppo algo.rollout_steps=2",
        env=lambda: TransformObservation(OneState(), lambda _: space.sample(), space),
        **{"algo.network": Recorder},
    )
    agent.create_policy()((1, np.full((16, 16), 51, np.uint8)))
    np.testing.assert_allclose(inputs[-1], [[0.2] * 256 + [0, 1]])


def test_gridworld_as_an_image():
    env = gym.make("rl_deep/GridWorld-v0", observation="picture")
    env.reset()
    image = env.step(1)[0]
    assert (image.shape, image.dtype) == ((84, 84, 1), np.uint8)
    assert image[10::21, 10::21, 0].tolist() == [
        [0, 0, 0, 0],
        [255, 60, 0, 0],
        [0, 0, 0, 60],
        [0, 0, 0, 170],
    ]
    images = create_test_task("env=gridworld_pixels env.obstacles=1").tables.observations
    assert len(np.unique(images, axis=0)) >= 60


def test_dqn_finds_the_goal_from_pixels():
    overrides = "algo=dqn env=gridworld_pixels env.map=[SF,HG] steps=1000 algo.learning_starts=200"
    result = train(f"{overrides} algo.batch_size=16 algo.target_every=20 env.max_steps=5")
    assert (result["engine"], result["last_regret"]) == ("torch", 0)


def test_atari():
    pytest.importorskip("ale_py")
    result = train("algo=dqn env=ALE/Pong-v5 steps=40 algo.learning_starts=30 env.max_steps=5")
    policy = rl_deep.load(result["out"])
    assert policy.observations.space.shape == (4, 84, 84)
    assert policy(policy.observations.space.sample()) in range(6)
    assert result["parameters"] == 1_687_206  # the Nature network, with six actions
