"""How the commands present a task. A task changes it by naming a subclass in `presentation`."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from rl_deep.algos.policy import Policy
from rl_deep.envs.base import Task
from rl_deep.errors import EnvironmentFailed, RunFailed
from rl_deep.reports.animation import animate_in_subprocess
from rl_deep.reports.episode import draw_episode
from rl_deep.reports.maps import Panel, create_learned_panel, draw_grid_maps, draw_ranked_values
from rl_deep.reports.metrics import Metric
from rl_deep.reports.request import EvaluationRequest
from rl_deep.reports.text import format_estimate
from rl_deep.runs.config import Config
from rl_deep.runs.evaluation import compute_final_scores, create_evaluation_task
from rl_deep.runs.exact import try_create_exact_scorer
from rl_deep.runs.training import Result
from rl_deep.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Presentation[T: Task]:
    """Training imports this too, so a subclass imports Matplotlib only through `create_figure`."""

    EvaluationConfig: ClassVar[type[Settings]] = Settings  # further settings of `evaluate`
    controllers: ClassVar[Sequence[str]] = ()  # the values of `evaluate controller=NAME`
    metrics: ClassVar[Sequence[Metric]] = ()  # further values of `compare metric=NAME`

    def __init__(self, task: T) -> None:
        self.task = task

    def describe_policy(self, policy: Policy, result: Result) -> list[str]:
        """Return paragraphs about the greedy policy, which `train` prints before the scores."""
        return []

    def describe_scores(self, result: Result) -> list[str]:
        """Return lines about the keys that `Task.compute_task_scores` added to `result`."""
        return []

    def draw_maps(self, panels: Sequence[Panel]) -> "Figure":
        """Draw a finite task's values and actions. The first panel is the optimum."""
        grid = self.task.get_map()
        return draw_ranked_values(panels) if grid is None else draw_grid_maps(*grid, panels)

    def evaluate(self, request: EvaluationRequest, settings: Any) -> Path:
        """Print the scores, write the files of `evaluate`, and return their directory.

        `settings` is an `EvaluationConfig`. A subclass with `controllers` must override this.
        """
        config, policy = request.config, request.policy
        assert policy is not None
        task = create_evaluation_task(config)
        exact, not_exact_because = try_create_exact_scorer(config)
        inactive = {} if task.can_render else {"animate": "on a task that cannot render"}
        if exact is None and not_exact_because is None:
            inactive["gamma"] = "without an exact score, since returns are not discounted"
            inactive["eval.exact"] = "unless the task is finite"
        request.refuse_inactive(inactive)

        directory = request.create_output_directory(f"{config.algo_name}_{config.env_name}")
        try:
            result = compute_final_scores(policy, task, config)
            result |= exact.compute_scores(policy) if exact else {}
            result |= {"not_exact_because": not_exact_because} if not_exact_because else {}
            request.write_result(directory, result)
            which, run = "last" if request.settings.last else "delivered", request.settings.run
            print(f"The {which} policy of {run}, with {policy.action_selection} actions.")
            print(self.format_scores(result, config), flush=True)
            draw_episode(task, policy, config.run.seed).savefig(directory / "episode.png")
        except EnvironmentFailed as failure:
            message = f"The environment {failure}, while being evaluated."
            raise RunFailed(message) from failure.__cause__
        if exact:
            optimal = Panel("optimal", exact.solution.values, exact.solution.policy)
            learned = create_learned_panel(config.algo_name, policy, exact)
            self.draw_maps([optimal, learned]).savefig(directory / "policy.png")
        if task.can_render and request.settings.animate is not False:
            animate_in_subprocess(request, directory / "episode.gif")
        return directory

    def format_scores(self, result: Result, config: Config) -> str:
        """Return the lines on the scores that every task has, then `describe_scores`."""
        settings = config.run.eval
        mean_return = format_estimate(result["return_mean"], result["return_sem"])
        lines = [
            f"Return {mean_return} on one new episode."
            if result["return_sem"] is None
            else f"Mean return {mean_return} (standard error of the mean) over "
            f"{settings.episodes:,} new episodes."
        ]
        if "success_rate" in result:
            lines.append(f"Success rate {result['success_rate']:.1%}, by info['is_success'].")
        if result.get("episodes_cut"):
            lines.append(
                f"{result['episodes_cut']} of them had not ended at "
                f"eval.max_steps={settings.max_steps}, and were cut there."
            )
        if "regret" in result:
            percent = "" if result["regret_pct"] is None else f" ({result['regret_pct']:.3g}%)"
            lines.append(
                f"Exact value {result['policy_value']:.6g}, against an optimum of "
                f"{result['optimal_value']:.6g}: regret {result['regret']:.4g}{percent}."
            )
        elif "not_exact_because" in result:
            lines.append(f"No exact score: {result['not_exact_because'].rstrip('.')}.")
        return "\n".join([*lines, *self.describe_scores(result)])


def load_presentation_type(task_type: type[Task]) -> type[Presentation[Any]]:
    reference = task_type.presentation
    presentation_type: type[Presentation[Any]] = (
        Presentation if reference is None else resolve_name(reference)
    )
    return presentation_type


def create_presentation(task: Task) -> Presentation[Any]:
    return load_presentation_type(type(task))(task)
