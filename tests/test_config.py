import shutil
from pathlib import Path

import pytest
from gymnasium.spaces import Box
from helpers import ROOT, invoke_command, run_script, train
from probes import Echo

import rl_deep
from rl_deep.envs.simulator import Simulator
from rl_deep.runs import storage
from rl_deep.runs.config import create_config
from rl_deep.runs.overrides import list_choices, parse_overrides
from rl_deep.tasks import pendulum

INVALID_OVERRIDES = [
    ("algo=dqm", "Unknown algo 'dqm'. Did you mean 'dqn'?"),
    ("env=Cartpole-v1", "Did you mean 'CartPole-v1'?"),
    ("env=cartpol", "Did you mean 'cartpole'?"),
    ("env=gym env.id=Taxy-v4", "Unknown environment 'Taxy-v4'. Did you mean 'Taxi-v4'?"),
    ("env=gym env.id=no_such_module:Env-v0", "no_such_module"),
    ("env=gym", "needs env.id"),
    ("env=FrozenLake-v1 +env.kwargs.slipery=false", "slipery"),
    ("env=FrozenLake-v1 +env.kwargs.map_name=5x5", "5x5"),
    ("shaping.potential=math:sin", "without shaping.kind"),
    ("algo.batchsize=3", "Unknown setting 'algo.batchsize'. Did you mean 'algo.batch_size'?"),
    ("+algo.typo=1", "Unknown setting 'algo.typo'"),
    ("inputs=0", "Unknown setting 'inputs'"),
    ("algo.factory=0", "Unknown setting 'algo.factory'"),
    ("algo.network=nets/mine.py:Net", "module is not a file path"),
    ("lr=0.1", "Did you mean 'algo.lr'?"),
    ("eval.episode=3", "Did you mean 'eval.episodes'?"),
    ("algos.lr=3", "Unknown setting 'algos.lr'. Did you mean 'algo.lr'?"),
    ("algo.lr=-1", "algo.lr=-1 is not valid. It should be greater than 0."),
    ("algo.lr=nan", "algo.lr=nan is not valid"),
    ("algo.hidden=[64,0]", "algo.hidden=[64, 0] is not valid"),
    ("algo.hidden=64", "a list, such as"),
    ("algo.activation=tan", "Did you mean 'tanh'?"),
    ("algo.network=no_such:Net", "algo.network=no_such:Net is not valid"),
    ("engine=compile", "Did you mean 'compiled'?"),
    ("device=gpu", "Did you mean 'cuda'?"),
    ("device=cuda:99", "Use device=cpu"),
    ("device=cuda engine=compiled", "runs on the CPU"),
    ("steps=1.5", "steps=1.5 is not valid"),
    ("steps=null", "without a budget"),
    ("gamma=1.1", "gamma=1.1 is not valid"),
    ("seed=-1", "seed=-1 is not valid"),
    ("algo=dqn env=pendulum", "needs discrete actions"),
    ("algo=q_learning env=Pendulum-v1", "needs discrete actions"),
    ("algo=q_learning env=gym env.id=CartPole-v1", "Give algo.low"),
    ("algo=q_learning env=cartpole algo.bins=[2,2]", "algo.bins has 2 entries"),
    ("algo=q_learning env=cartpole algo.bins=100000", "algo.bins"),
    ("algo=q_learning env.slip=2", "env.slip=2 is not valid"),
    ("env=gridworld_pixels algo.buffer_size=1e9", "Lower algo.buffer_size"),
    ("algo=sac env=cartpole", "needs continuous actions"),
    ("env=cruise env.vehicle=pikup", "Did you mean 'pickup'?"),
]


@pytest.mark.parametrize(("overrides", "message"), INVALID_OVERRIDES)
def test_an_invalid_setting_is_named_and_leaves_no_directory(overrides, message):
    with pytest.raises(rl_deep.UserError) as error:
        train(overrides)
    assert message in str(error.value)
    assert not list(Path().iterdir())


def test_the_command_line_refuses_without_a_traceback():
    process = run_script("train", "env=pendulum")
    assert process.returncode == 2
    assert process.stderr.startswith("error: ")
    assert len(process.stderr.splitlines()) < 6
    assert not list(Path().iterdir())


def test_the_command_line_accepts_modules_floats_and_free_text():
    Path("my_env.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv', max_episode_steps=9)"
    )
    process = run_script(
        *("train", "algo=sarsa", "env=gym", "env.id=my_env:Mine-v0", "+env.kwargs.map_name=8x8"),
        *("steps=1e3", "out=Müller's trip (1)"),
    )
    assert process.returncode == 0, process.stderr
    assert "100%  1,000 steps" in process.stdout
    assert rl_deep.load("Müller's trip (1)").q.shape == (64, 4)


def test_the_command_line_overrides_a_preset_which_overrides_the_defaults():
    assert create_config(["algo=q_learning"], {}).algo.epsilon_decay == 0.992
    assert create_config(["algo=q_learning", "env=cartpole"], {}).algo.epsilon_decay is None
    assert create_config(["algo.epsilon_decay=0.5"], {"algo": "sarsa"}).algo.epsilon_decay == 0.5
    assert create_config([], {"algo.hidden": (8, 4)}).data["algo"]["hidden"] == [8, 4]
    assert create_config([], {"eval": {"episodes": 7}}).run.eval.episodes == 7


@pytest.mark.parametrize("preset", list_choices("preset"))
def test_every_preset_is_valid(preset):
    algo = next(name for name in list_choices("algo") if preset.startswith(f"{name}_"))
    env = preset.removeprefix(f"{algo}_")
    if env == "atari":
        pytest.importorskip("ale_py")
        env = "ALE/Breakout-v5"
    env = "MinAtar/Breakout-v1" if env == "minatar" else env
    if extra := {"LunarLander-v3": "Box2D", "HalfCheetah-v5": "mujoco"}.get(env):
        pytest.importorskip(extra)
    config = create_config([f"algo={algo}", f"env={env}"], {})
    assert (config.algo_name, config.env_name) == (algo, env)


def test_a_factory_must_create_a_new_environment_each_time():
    instance = Echo()
    with pytest.raises(rl_deep.UserError, match="each time"):
        train(env=lambda: instance)


def configure_by_each_route(overrides, monkeypatch):
    """Return the config's data, or the error message, from the command line and from Python."""
    for module in ("api", "cli.train"):
        monkeypatch.setattr(f"rl_deep.{module}.run_session", lambda c, _: outcomes.append(c.data))
    outcomes, routes = (
        [],
        [
            lambda: invoke_command("train", *overrides),
            lambda: rl_deep.train(*overrides),
        ],
    )
    if not any("=" not in override or override.endswith(",2") for override in overrides):
        routes.append(lambda: rl_deep.train(**parse_overrides(overrides)))
    for route in routes:
        try:
            route()
        except rl_deep.UserError as error:
            outcomes.append(str(error))
    return outcomes


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("algo=ppo env=pendulum algo.lr=0.5", {"value_lr": 0.5, "num_envs": 32}),
        ("algo=ppo env=cartpole preset=ppo_pendulum", {"num_envs": 32}),
        ("algo=dqn algo.hidden.1=7 algo.buffer_size=${steps}", {"hidden": [64, 7]}),
        ("algo=sarsa steps=9", {"episodes": None}),
    ],
)
def test_each_route_gives_the_same_config(overrides, expected, monkeypatch):
    first, *others = configure_by_each_route(overrides.split(), monkeypatch)
    assert others == [first, first]
    assert first["algo"].items() >= expected.items()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=dqm", "Unknown algo"),
        ("algo.typo=1", "Unknown setting"),
        ("eval.episodes=0", "greater than or equal to 1"),
        ("eval.every=5 eval.times=2", "has no effect"),
        ("eval.every=${missing}", "'missing' not found"),
        ("steps.x=1", "steps.x=1 is not valid"),
        ("steps=1,2", "-m on the command line"),
        ("trust=maybe", "true or false"),
        ("dqn", "KEY=VALUE"),
    ],
)
def test_each_route_gives_the_same_error_for_a_new_or_resumed_run(overrides, message, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format_1/dqn", "run")
    errors = configure_by_each_route(overrides.split(), monkeypatch)
    errors += configure_by_each_route(["resume=run", *overrides.split()], monkeypatch)
    assert len(set(errors)) == 1
    assert message in errors[0]


def test_a_resumed_run_accepts_its_own_command_again(monkeypatch):
    overrides = [
        "algo=sarsa",
        "env=gridworld",
        "env.slip=0.1",
        "steps=5e1",
        "quiet=true",
        "out=run",
    ]
    rl_deep.train(*overrides)
    resumed = [*overrides, "resume=run", "log.every=${steps}"]
    expected = storage.read_file(Path("run/config.yaml"))
    expected["log"]["every"] = 50
    assert configure_by_each_route(resumed, monkeypatch) == [expected] * 3
    with pytest.raises(rl_deep.UserError, match="algo cannot change"):
        rl_deep.train("algo=q_learning", resume="run")


def test_a_keyword_takes_precedence_over_a_string():
    config = create_config(["algo=dqn", "seed=1"], {"algo": "sarsa", "seed": 2})
    assert (config.algo_name, config.run.seed) == ("sarsa", 2)


SIMULATOR = Simulator(
    reset=pendulum.reset,
    step=pendulum.step,
    observe=pendulum.observe,
    observation_space=Box(-8, 8, (3,)),
    action_space=Box(-2, 2, (1,)),
    max_steps=5,
)


def test_a_simulator_is_passed_as_an_object_or_named_and_then_needs_trust():
    overrides = "algo=ppo steps=16 algo.num_envs=2 algo.rollout_steps=8"
    passed = train(f"{overrides} out=passed", env=SIMULATOR)
    named = train(f"{overrides} env=simulator env.id=test_config:SIMULATOR out=named")
    assert passed["return_mean"] == named["return_mean"]

    with pytest.raises(rl_deep.UserError, match="Pass it again"):
        rl_deep.train(resume="passed", steps=32)
    assert rl_deep.train(resume="passed", steps=32, env=SIMULATOR)["steps"] == 32
    for arguments in (["train", "resume=named", "steps=32"], ["evaluate", "run=named"]):
        with pytest.raises(rl_deep.UserError, match=r"env\.id=test_config:SIMULATOR.*trust=true"):
            invoke_command(*arguments)
        invoke_command(*arguments, "trust=true")
    # This form names a module too, but would not be recognized as code in a stored run.
    with pytest.raises(rl_deep.UserError, match="It should be module:name"):
        train("algo=ppo env=simulator env.id=test_config.SIMULATOR")
