"""evaluate.py and export.py, on every kind of policy."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import ROOT, create_test_agent, invoke_command, train
from PIL import Image
from probes import FarEcho
from random_policies import create_random_policy, sample_masks, sample_observations

import rl_deep
from rl_deep.heads import ActionValueHead, CategoricalHead, GaussianHead, OrderedGaussianHead
from rl_deep.runs.export import MASK_CHECK_NAME, OnnxExport


def create_session(policy, action_mask=False):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(OnnxExport(policy, action_mask).serialize())


def add_noise(inputs, policy, row_count):
    """Give the graph the noise that the policy's next call will sample."""
    if not policy.deterministic:
        inputs["noise"] = policy.head.sample_noise(np.random.default_rng(0), row_count)
        policy.rng = np.random.default_rng(0)
    return inputs


@pytest.mark.parametrize(
    ("overrides", "env"),
    [
        ("algo=dqn steps=500 algo.learning_starts=50", FarEcho),
        ("algo=ppo steps=1", "lane"),
        ("algo=sac steps=600", "pendulum"),
        ("algo=dqn steps=8", "gridworld_pixels"),
        ("algo=reinforce steps=9000", "gridworld"),
    ],
)
def test_the_onnx_file_acts_as_the_policy_does(overrides, env):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(overrides, env=env)["out"]
    invoke_command("export", f"run={run}", "out=exported")
    session, policy = onnxruntime.InferenceSession("exported/policy.onnx"), rl_deep.load(run)
    raw, (spec, *_) = sample_observations(policy, 50), OnnxExport(policy).inputs
    inputs = {"observation": np.array(raw, spec.dtype).reshape(-1, *spec.shape)}
    (actions,) = session.run(None, add_noise(inputs, policy, 50))
    np.testing.assert_allclose(actions, policy(raw), atol=1e-5)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_sampled_policy_is_exported_with_its_noise_as_an_input(algo):
    agent = create_test_agent(f"algo={algo} env=pendulum")
    policy = agent.create_policy().with_deterministic(False)
    session, batch = create_session(policy), np.ones((50, 3), np.float32)
    assert [tensor.shape[0] for tensor in session.get_inputs()] == ["batch", "batch"]
    (actions,) = session.run(None, add_noise({"observation": batch}, policy, 50))
    np.testing.assert_allclose(actions, policy(batch), atol=1e-5)
    assert len(np.unique(actions)) > 1


def test_an_observation_with_images_has_an_input_for_each_leaf():
    cameras = Tuple([Box(-1, 1, (36, 36, 1)), Box(0, 100, (2, 16, 16), np.uint8)])
    space = Dict(cameras=cameras, gear=Discrete(3, start=-1), state=Box(-1, 1, (2, 2), np.float64))
    policy = create_random_policy(space, Box(-99, 99, (1,)), GaussianHead)
    raw = sample_observations(policy, 5)
    inputs = {f"observation.{key}": np.array([x[key] for x in raw]) for key in ("gear", "state")}
    inputs |= {f"observation.cameras.{k}": np.array([x["cameras"][k] for x in raw]) for k in (0, 1)}
    (actions,) = create_session(policy).run(None, inputs)
    np.testing.assert_allclose(actions, policy(raw), atol=1e-4)
    assert len(np.unique(actions)) == len(raw)


@pytest.mark.parametrize(
    ("space", "create_head", "is_masked"),
    [
        (Discrete(5, start=2), ActionValueHead, True),
        (MultiDiscrete([3, 4], start=[1, 0]), partial(CategoricalHead, joint=False), True),
        (MultiBinary(3), ActionValueHead, False),
        (Discrete(7), OrderedGaussianHead, False),
    ],
)
def test_the_onnx_file_applies_and_checks_the_mask(space, create_head, is_masked):
    policy = create_random_policy(Box(-1, 1, (3,)), space, create_head, is_masked)
    policy = policy.with_deterministic(False)
    session = create_session(policy, action_mask=not is_masked)
    batch, masks = np.array(sample_observations(policy, 99)), sample_masks(policy, 99)
    inputs = add_noise({"observation": batch, "action_mask": masks}, policy, 99)
    np.testing.assert_array_equal(session.run(None, inputs)[0], policy(batch, action_mask=masks))
    masks[5, : policy.actions.entry_counts[0]] = False
    with pytest.raises(Exception, match=MASK_CHECK_NAME):
        session.run(None, inputs)


def test_the_masks_of_known_states_need_no_input():
    policy = create_random_policy(Discrete(4, start=1), Discrete(4), ActionValueHead, True)
    policy.observations.state_masks = np.eye(4, dtype=bool)[::-1].copy()
    (actions,) = create_session(policy).run(None, {"observation": np.float32([[1], [2], [3], [4]])})
    assert actions.tolist() == policy([1, 2, 3, 4]).tolist() == [3, 2, 1, 0]
    assert (policy(1), policy(1, action_mask=[0, 1, 0, 0])) == (3, 1)


def test_a_table_is_not_exported():
    with pytest.raises(rl_deep.UserError, match="Only a network"):
        invoke_command("export", f"run={train('algo=q_learning')['out']}")


@pytest.mark.parametrize(
    ("overrides", "image_names"),
    [
        ("algo=q_learning", {"policy.png", "episode.png"}),
        ("algo=sac steps=10 env.max_steps=5", {"episode.png", "episode.gif"}),
        ("algo=ppo env=lane steps=1 env.max_steps=5", {"episode.png", "episode.gif"}),
    ],
)
def test_evaluate_repeats_the_runs_score_and_plots_it(overrides, image_names):
    result = train(overrides)
    invoke_command("evaluate", f"run={result['out']}", "out=evaluated")
    assert (
        json.loads(Path("evaluated/result.json").read_text())["return_mean"]
        == result["return_mean"]
    )
    assert {path.name for path in Path("evaluated").iterdir()} == {"result.json", *image_names}
    if "episode.gif" in image_names:
        with Image.open("evaluated/episode.gif") as animation:
            assert animation.n_frames >= 4


def test_evaluate_takes_changes_to_the_task():
    invoke_command(
        "evaluate", f"run={train('algo=q_learning')['out']}", "env.goal_reward=20", "out=evaluated"
    )
    assert json.loads(Path("evaluated/result.json").read_text())["return_mean"] == pytest.approx(
        19.5
    )


RENDERER_MODULE = """
import os
import gymnasium as gym

class BrokenRenderer(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": None}
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None, aborts=True):
        self.render_mode, self.aborts = render_mode, aborts

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 3.0, True, False, {}

    def render(self):
        return os._exit(134) if self.aborts else 1 / 0

gym.register("Aborting-v0", BrokenRenderer)
gym.register("NoRenderMode-v0", lambda: BrokenRenderer(aborts=False))
"""


@pytest.mark.parametrize(
    ("name", "cause"), [("Aborting", "aborted"), ("NoRenderMode", "ZeroDivisionError")]
)
def test_a_failed_renderer_costs_only_the_video(name, cause, capfd):
    Path("broken_renderer.py").write_text(RENDERER_MODULE)
    train(f"algo=q_learning env=broken_renderer:{name}-v0 steps=1 out=run")
    invoke_command("evaluate", "run=run", "trust=true", "out=evaluated")
    assert json.loads(Path("evaluated/result.json").read_text())["return_mean"] == 3
    output = capfd.readouterr()
    assert cause in output.out.partition("No video")[2]
    assert "Traceback" not in output.err


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (
            "controller=idm",
            "seed=1 eval.episodes=3 eval.exact=true gamma=0.5 animate=true last=true "
            "env.jerk_price=1 env.max_steps=9 env.leaders=2",
        ),
        (
            f"run={ROOT}/tests/fixtures/format_1/table",
            "against=[idm] drives=3 eval.every=5 eval.quick_episodes=5 eval.max_steps=5 "
            "animate=true steps=5",
        ),
        (
            f"run={ROOT}/tests/fixtures/format_1/sac",
            "gamma=0.5 eval.exact=true algo.network=torch.nn:Linear",
        ),
    ],
    ids=["traffic", "gridworld", "pendulum"],
)
def test_evaluate_refuses_a_setting_that_has_no_effect(source, settings):
    for setting in settings.split():
        with pytest.raises(rl_deep.UserError, match=f"{setting.partition('=')[0]}.* has no effect"):
            invoke_command("evaluate", source, setting, "out=evaluated")
    assert not Path("evaluated").exists()


def test_export_refuses_a_network_that_the_run_does_not_have():
    with pytest.raises(rl_deep.UserError, match="network has no effect"):
        invoke_command(
            "export", f"run={ROOT}/tests/fixtures/format_1/sac", "network=torch.nn:Linear"
        )


@pytest.mark.parametrize("override", ["seed=1", "env.slip=0.2", "hydra/launcher=local"])
def test_export_refuses_the_settings_of_a_run(override):
    with pytest.raises(rl_deep.UserError, match=r"Unknown setting|no effect"):
        invoke_command("export", "run=anywhere", override)
