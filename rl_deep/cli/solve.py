"""Solve a finite task exactly."""

import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from omegaconf import DictConfig

from rl_deep.cli.flags import split_command_line
from rl_deep.cli.launch import launch_job, require_active_in_job
from rl_deep.envs.base import Task
from rl_deep.envs.shaping import Shaping
from rl_deep.errors import NoModel, RunFailed, UserError
from rl_deep.planning import Solution, policy_values, solve
from rl_deep.planning.solvers import DEFAULT_METHOD
from rl_deep.reports.maps import Panel
from rl_deep.reports.presentation import create_presentation
from rl_deep.runs import storage
from rl_deep.runs.config import Data, create_task
from rl_deep.runs.groups import validate_group
from rl_deep.runs.inactive import Reasons, collect_inactive
from rl_deep.runs.overrides import get_override_key, to_data
from rl_deep.runs.validation import validate_settings
from rl_deep.settings import Count, Fraction, Positive, Settings, Text


class SolveConfig(Settings):
    method: str
    tolerance: Positive
    max_iterations: Count
    gamma: Fraction
    out: Text | None
    shaping: Shaping


class _Job(NamedTuple):
    task: Task
    config: SolveConfig
    inactive_settings: Reasons


def _create_job(data: Data) -> _Job:
    original = deepcopy(data)  # `create_task` fills in what the task derives
    task = create_task(data)
    config = validate_settings(SolveConfig, {k: v for k, v in data.items() if k != "env"}, "", data)
    inactive = collect_inactive(
        original,
        {"": config, "env.": validate_group(original, "env").settings},
        {"env.max_steps": "on an exact solution, whose horizon is infinite"},
    )
    return _Job(task, config, inactive)


def run_solver(composed: DictConfig) -> None:
    data = to_data(composed)
    task, config, inactive = _create_job(data)
    require_active_in_job(inactive, lambda other, _: _create_job(to_data(other)).inactive_settings)
    env_name = data["env"]["name"]
    for note in task.notes:
        print(note)
    try:
        mdp = task.create_mdp(config.gamma)
    except NoModel as reason:
        raise UserError(
            f"{env_name} cannot be solved exactly, because {reason}. "
            "Try env=gridworld, env=cruise or env=Taxi-v4."
        ) from None
    is_shaped = config.shaping.kind != "none"
    shaped_mdp = (
        task.with_shaping(config.shaping, config.gamma).create_mdp(config.gamma)
        if is_shaped
        else mdp
    )
    try:
        solution = solve(shaped_mdp, config.method, config.tolerance, config.max_iterations)
    except NoModel as reason:
        raise UserError(f"{env_name} cannot be solved exactly, because {reason}.") from None

    result = {
        "env": env_name,
        "gamma": config.gamma,
        "method": config.method,
        "states": mdp.state_count,
        "actions": mdp.action_count,
        "optimal_value": solution.start_value,
        "error_bound": solution.error_bound,
        "converged": solution.converged,
        "iterations": solution.iterations,
        "solve_seconds": solution.seconds,
    }
    print(
        f"{env_name}: {mdp.state_count:,} states, {mdp.action_count} actions, γ = {config.gamma}\n"
        f"{'Optimal value' if solution.converged else 'Value so far'} {solution.start_value:.6f} "
        f"± {solution.error_bound:.1e}, by {config.method.replace('_', ' ')}: "
        f"{solution.iterations} iterations in {solution.seconds:.3g} s."
    )
    if is_shaped:
        optimum = solve(mdp, tolerance=config.tolerance).start_value
        value = float(mdp.start @ policy_values(mdp, solution.policy))
        result |= {"true_optimal_value": optimum, "true_policy_value": value}
        print(f"Without the shaping, its policy is worth {value:.6f}, and the best {optimum:.6f}.")

    directory = storage.create_run_directory(config.out, f"solve_{env_name}")
    with storage.replace_atomically(directory / "solution.npz") as file:
        np.savez(file, values=solution.values, policy=solution.policy, q=solution.q)
    optimal = Panel("optimal", solution.values, solution.policy)
    figure = create_presentation(task).draw_maps([optimal])
    with storage.replace_atomically(directory / "solution.png") as file:
        figure.savefig(file, format="png")
    storage.write_result(directory, result)
    print(f"Results are in {directory}: result.json, solution.npz and solution.png")
    if not solution.converged:
        raise RunFailed(
            f"The solver did not converge to tolerance={config.tolerance}. "
            + _format_convergence_hint(solution, config)
        )


def _format_convergence_hint(solution: Solution, config: SolveConfig) -> str:
    if solution.is_rounding_limited:
        attainable = 10.0 ** math.ceil(math.log10(solution.error_bound))
        return (
            f"At gamma={config.gamma}, float64 rounding limits the error bound to "
            f"{solution.error_bound:.1e}, whatever the number of iterations. "
            f"Use tolerance={attainable:g}, or a lower gamma."
        )
    if config.method == "value_iteration":
        return (
            "Value iteration needs iterations in proportion to 1 / (1 − gamma). "
            f"Use method={DEFAULT_METHOD}, or raise max_iterations."
        )
    return f"It stopped at max_iterations={config.max_iterations}. Raise max_iterations."


def main() -> None:
    flags, overrides = split_command_line()
    if "algo" in map(get_override_key, overrides):
        raise UserError("Solving takes no algo. Choose a solver with method=, or use train.py.")
    launch_job(run_solver, "solve", flags, overrides)
