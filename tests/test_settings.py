"""Every setting in conf/ acts or is refused, so a new one that does neither fails here."""

import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
import torch
from helpers import flatten_state, invoke_command, train

import rl_deep
from rl_deep import UserError
from rl_deep.runs.config import create_config
from rl_deep.runs.groups import validate_group
from rl_deep.runs.inactive import collect_inactive
from rl_deep.runs.overrides import compose_config, compose_with_preset, list_choices, to_data
from rl_deep.runs.session import create_agent
from rl_deep.settings import Settings, flatten_mapping, is_under
from rl_deep.vehicles.traffic import Traffic
from rl_deep.vehicles.trial import run_trial

TABLE = "env=cartpole steps=300"
NETWORK = "algo.hidden=[4] algo.batch_size=4 algo.num_envs=2 env.max_steps=5"
REPLAY = f"{NETWORK} steps=60 algo.learning_starts=8 algo.buffer_size=40 algo.train_every=2"
SHORT_RUNS = {
    "q_learning": TABLE,
    "sarsa": TABLE,
    "dqn": f"env=cartpole {REPLAY} algo.target_every=5 algo.lr=0.05 algo.gradient_steps=1",
    "sac": f"env=pendulum {REPLAY}",
    "ppo": f"env=pendulum {NETWORK} steps=48 algo.rollout_steps=8 algo.epochs=2 algo.lr=0.05",
    "reinforce": f"env=pendulum {NETWORK} steps=60",
}
# Modes in which other settings stop acting.
MODES = [
    "q_learning algo.epsilon_decay=0.9",
    "q_learning algo.lr_schedule=robbins_monro",
    "dqn algo.replay=false algo.target_network=false",
    "ppo algo.objective=clip",
    "ppo algo.objective=fixed_kl",
    "reinforce algo.baseline=none",
]


def create_linear(inputs, outputs):
    return torch.nn.Linear(inputs, outputs)


def get_other_values(settings, name):
    """Return candidate values for a field, some of them extreme so that a bound takes effect."""
    value, annotation = getattr(settings, name), type(settings).model_fields[name].annotation
    annotation = getattr(annotation, "__value__", annotation)  # a type alias
    if get_origin(annotation) is Literal:
        return [option for option in get_args(annotation) if option != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, tuple):
        return [[2 * item for item in value], [item / 2 for item in value]]
    if name == "network":
        return [create_linear]
    return [3, 0.5, 1e-3, 1, 16, 1000, [-0.01] * 4, [0.01] * 4]


def compute_learned_state(config):
    with closing(create_agent(config)) as agent:
        while agent.progress < 1:
            agent.learn(agent.budget or 2**60)
        state = dict(flatten_state(agent.create_policy().to_data()))
    return [agent.steps, *(a.tobytes() for a in state.values() if isinstance(a, np.ndarray))]


@pytest.mark.parametrize("case", [*list_choices("algo"), *MODES])
def test_each_learner_setting_changes_what_is_learned_or_is_refused(case):
    algo, *mode = case.split()
    overrides = [f"algo={algo}", "device=cpu", *SHORT_RUNS[algo].split(), *mode]
    composition = compose_with_preset(overrides)

    def create_variant(keywords):
        return create_config(overrides, keywords, composition=composition, refuse_inactive=False)

    base = create_variant({})
    expected = compute_learned_state(base)

    def acts_or_is_refused(name):
        key = f"algo.{name}"
        for value in get_other_values(base.algo, name):
            with suppress(UserError):  # an invalid value shows nothing
                config = create_variant({key: value})
                if (
                    key in config.inactive_settings | base.inactive_settings
                    or compute_learned_state(config) != expected
                ):
                    return True
        return False

    # A reference needs a stored run: test_resume.py and test_policy_gradients.py cover it.
    names = [name for name in type(base.algo).model_fields if name != "reference"]
    assert [name for name in names if not acts_or_is_refused(name)] == []


@pytest.fixture
def read_fields(monkeypatch):
    """Record the (class, field) pairs that are read for any purpose but explaining inactivity."""
    pairs = set()

    def record_read(self, name):
        if sys._getframe(1).f_code.co_name != "get_inactive_settings":
            pairs.add((type(self), name))
        return object.__getattribute__(self, name)

    monkeypatch.setattr(Settings, "__getattribute__", record_read)
    return pairs


def find_unread_keys(settings, prefix, read_fields):
    return [prefix + name for name, _ in settings if (type(settings), name) not in read_fields]


def find_unrefused_keys(keys, config):
    """Return the leaves under `keys` that would be accepted with a value other than null."""
    inactive = collect_inactive(
        {key: 1 for key, _ in flatten_mapping(config.data)},
        {"": config.run, "env.": validate_group(config.data, "env").settings},
        config.inactive_settings,
    )
    return [
        key
        for key, _ in flatten_mapping(config.data)
        if is_under(key, *keys) and key not in inactive
    ]


@pytest.mark.parametrize("env", list_choices("env"))
def test_each_task_setting_is_read_or_is_refused(env, read_fields):
    extra = {
        "gym": "env.id=FrozenLake-v1",
        "simulator": "env.id=test_config:SIMULATOR",
        "traffic": "env.leaders=2 env.leader_seconds=20",
        "cruise": "env.resolution=0.5",
    }
    config = create_config(f"algo=ppo env={env} device=cpu {extra.get(env, '')}".split(), {})
    create_agent(config).close()
    if isinstance(task := config.task, Traffic):  # some of its settings act in `evaluate`
        run_trial(task.config, task.leaders[0], ["gentle_idm", "linear"])
    model = config.task.Config
    unread = [f"env.{name}" for name in model.model_fields if (model, name) not in read_fields]
    assert find_unrefused_keys(unread, config) == []


def test_each_run_setting_is_read_or_is_refused(read_fields):
    overrides = ["algo=dqn", "env=CliffWalking-v1", "steps=20", "device=cpu", "eval.max_steps=5"]
    config = create_config(overrides, {})
    rl_deep.train(*overrides)
    unread = find_unread_keys(config.run, "", read_fields)
    for name, group in config.run:
        if isinstance(group, Settings) and name != "cuda":  # accepted on any machine
            unread += find_unread_keys(group, f"{name}.", read_fields)
    assert find_unrefused_keys(unread, config) == []
    stored_keys = {key for key, _ in flatten_mapping(config.data)}
    composed_keys = {key for key, _ in flatten_mapping(to_data(compose_config(overrides)))}
    assert composed_keys - stored_keys == {"resume", "trust", "cuda.preset"}


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("shaping.weight=2", "shaping.weight"),
        ("eval.every=5 eval.times=3", "eval.times"),
        ("log={every:5,times:3}", "log.times"),
        ("env=cartpole eval.max_steps=9", "eval.max_steps"),
        ("algo=ppo env=cartpole algo.initial_std=0.5", "algo.initial_std"),
        ("env=cartpole eval.exact=true", "eval.exact"),
        ("algo=dqn env=gridworld algo.scale_observations=true", "algo.scale_observations"),
        ("hydra/launcher=local", "hydra/launcher"),
    ],
)
def test_a_typed_setting_without_effect_is_refused(overrides, key):
    with pytest.raises(UserError, match=f"^{key} has no effect"):
        rl_deep.train(*overrides.split())
    with pytest.raises(UserError, match=f"^{key} has no effect"):
        invoke_command("train", *overrides.split())
    assert not list(Path().iterdir())


def test_resume_refuses_typed_settings_but_not_stored_ones():
    train("algo=q_learning steps=50 out=run")  # stores eval.every=0 beside eval.times
    for override, message in [
        ("eval.times=3", "eval.times has no effect"),
        ("~algo.lr", "no effect on a resumed run"),
        ("env.max_steps=9", "env.max_steps cannot change"),
        ("steps_x=9", "Unknown setting 'steps_x'"),
        ("shaping.potential=math:sin", "shaping.potential cannot change"),
    ]:
        with pytest.raises(UserError, match=message):
            rl_deep.train(override, resume="run", steps=100)
    assert rl_deep.train("eval.every=null", "eval.times=3", resume="run", steps=100)["steps"] == 100


def test_a_sweep_refuses_only_what_acts_on_none_of_its_jobs():
    words = "train", "-m", "algo=q_learning", "steps=50", "eval.times=2", "out=sweep"
    with pytest.raises(UserError, match=r"eval\.times has no effect"):
        invoke_command(*words, "eval.every=10,20")
    assert not list(Path().iterdir())
    invoke_command(*words, "eval.every=10,null")
    assert len(list(Path("sweep").glob("*/result.json"))) == 2
