"""The Python interface."""

from os import PathLike
from typing import TYPE_CHECKING

from rl_deep.algos.policy import Policy
from rl_deep.engine.network import ModuleFactory
from rl_deep.errors import explain_resource_errors
from rl_deep.reports.console import Console
from rl_deep.runs.config import create_config
from rl_deep.runs.session import run_session
from rl_deep.runs.storage import load_policy
from rl_deep.runs.training import Result

if TYPE_CHECKING:
    from rl_deep.vehicles.controller import Controller


def train(*overrides: str, **settings: object) -> Result:
    """Train one agent. Return what its result.json holds, and its directory under "out".

    Settings are those of the command line, as strings or as keywords:

        train("algo.lr=3e-4", algo="dqn", env="cartpole", eval={"episodes": 10})
        train(algo="dqn", env=lambda: MyEnv(), **{"algo.network": MyNetwork})
        train(resume="outputs/my_run", steps=200_000)

    `env` may be a function that returns a Gymnasium environment, or a `Simulator`.
    `callback(step, metrics)` is called at each log point, and finishes the run by returning True.
    """
    with explain_resource_errors():
        config = create_config(overrides, settings)
    return run_session(config, Console(config))


def load(
    run: str | PathLike[str], *, last: bool = False, network: ModuleFactory | None = None
) -> Policy:
    """Return the policy that a run delivered or, with `last`, its last policy.

    Either acts as it was scored: greedy or sampled.
    If the run trained a network of the user's own, pass the same class or function as `network`.
    """
    return load_policy(run, last, network)


def load_controller(
    source: str | PathLike[str], *, last: bool = False, network: ModuleFactory | None = None
) -> "Controller":
    """Return a cruise controller, with its memory and guard: call `reset()`, then `step(...)`.

    `source` is a run of `traffic`, or "idm", "gentle_idm", "linear", "tuned" or "mpc".
    `last` and `network` are as for `load`.
    """
    from rl_deep.vehicles import deployment  # other tasks need not import it

    return deployment.load_controller(source, last, network)
