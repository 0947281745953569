"""config.yaml: stable type names, migrations, and users' own files."""

import shutil
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, invoke_command, train

import rl_deep
from rl_deep import UserError
from rl_deep.algos.dqn import DQN, DQNConfig
from rl_deep.algos.ppo import PPO
from rl_deep.runs import overrides, storage
from rl_deep.runs.config import create_config, load_config
from rl_deep.runs.schema import BUILT_IN_TYPES
from rl_deep.settings import CONF


class CustomConfig(DQNConfig):
    temperature: float


class CustomDQN(DQN):
    Config = CustomConfig


class CustomPPO(PPO):
    pass


@pytest.fixture(autouse=True)
def config_directory(monkeypatch):
    Path("conf/algo").mkdir(parents=True)
    monkeypatch.setattr(overrides, "_config_directories", [CONF, Path("conf").absolute()])


def write_algo_file(base, *, omitted=(), **values):
    """Write conf/algo/custom.yaml: a copy of a built-in file, which inherits nothing."""
    data = yaml.safe_load((CONF / f"algo/{base}.yaml").read_text())
    algo = {key: value for key, value in data["algo"].items() if key not in omitted}
    text = yaml.safe_dump({"steps": 10, "algo": algo | {"name": "custom"} | values})
    Path("conf/algo/custom.yaml").write_text(f"# @package _global_\n{text}")


def test_a_stored_run_survives_the_move_of_its_classes(monkeypatch):
    train("algo=dqn env=cartpole steps=10 out=run")
    assert "rl_deep." not in Path("run/config.yaml").read_text()
    monkeypatch.setitem(BUILT_IN_TYPES["algo"], "dqn", "test_schema:DQN")
    assert rl_deep.train(resume="run", steps=20)["steps"] == 20


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group, names in BUILT_IN_TYPES.items() for name in names]
)
def test_each_built_in_type_has_a_file_of_its_name(group, name):
    data = yaml.safe_load((CONF / group / f"{name}.yaml").read_text())
    assert data.get(group, data)["type"] == name


@pytest.mark.parametrize(
    "directory", sorted((ROOT / "tests/fixtures/configs").iterdir()), ids=lambda path: path.name
)
def test_released_configs_without_a_stored_run_have_every_migration(directory):
    assert load_config(directory, {}).env_name == directory.name


def test_the_module_path_of_a_built_in_class_is_stored_as_its_name():
    write_algo_file("dqn", type="rl_deep.algos.dqn:DQN")
    assert create_config(["algo=custom"], {}).data["algo"]["type"] == "dqn"
    write_algo_file("dqn", type="dqm")
    with pytest.raises(UserError, match=r"algo\.type=dqm .* Did you mean 'dqn'"):
        create_config(["algo=custom"], {})


def test_a_users_file_gets_the_defaults_that_it_lacks():
    write_algo_file("ppo", omitted=["value_lr", "joint_actions"], type="test_schema:CustomPPO")
    config = create_config(["algo=custom", "algo.lr=0.25"], {})
    assert (config.algo.value_lr, config.algo.joint_actions) == (0.25, None)
    assert config.data["algo"]["value_lr"] == 0.25
    assert (
        "algo.value_lr is not in your config, so it has the default of ppo: 0.25." in config.notes
    )


def test_a_users_own_field_has_no_default():
    write_algo_file("dqn", omitted=["n_step"], type="test_schema:CustomDQN")
    with pytest.raises(UserError, match=r"'algo\.temperature' is missing"):
        create_config(["algo=custom"], {})


def test_only_a_users_stored_type_gets_todays_defaults():
    write_algo_file("dqn", type="test_schema:CustomDQN", temperature=1)
    train("algo=custom out=custom")
    shutil.copytree(ROOT / "tests/fixtures/format_2/dqn", "built_in")
    for directory in (Path("custom"), Path("built_in")):
        data = storage.read_file(directory / storage.CONFIG)
        del data["algo"]["n_step"]
        storage.write_config(directory, data)
    with pytest.raises(UserError, match=r"algo\.type=test_schema:CustomDQN.*trust=true"):
        invoke_command("evaluate", "run=custom")
    assert load_config(Path("custom"), {}, trust=True).algo.n_step == 1
    with pytest.raises(UserError, match=r"'algo\.n_step' is missing"):
        load_config(Path("built_in"), {})
