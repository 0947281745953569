"""A comparison as one self-contained HTML file."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from rl_deep.errors import UserError
from rl_deep.reports.comparison import Comparison, TaskComparison
from rl_deep.reports.curves import draw_curves
from rl_deep.reports.maps import Panel, create_learned_panel
from rl_deep.reports.presentation import create_presentation
from rl_deep.reports.statistics import MIN_SEEDS
from rl_deep.reports.summary import conclude_comparison, format_cells
from rl_deep.runs import storage
from rl_deep.runs.config import load_config
from rl_deep.runs.exact import ExactScorer
from rl_deep.runs.stored_policies import load_run_policy

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: white }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100% }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
.conclusion { font-size: 1.15rem; border-left: 4px solid #0072B2; padding-left: .8rem;
              white-space: pre-line }
.note { color: #555; font-size: .9rem }
"""


def write_page(comparison: Comparison, path: Path, omissions: Sequence[str]) -> None:
    """`omissions` has a line for each run that the comparison leaves out."""
    title = escape(f"Learners on {', '.join(comparison.env_names)}")
    omitted = "".join(f"<p>Left out: {escape(line)}</p>" for line in omissions)
    sections = "".join(
        (f"<h2>{escape(task.title)}</h2>\n" if len(comparison.tasks) > 1 else "")
        + _render_task(task, comparison.trust)
        for task in comparison.tasks
    )
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
<p class="conclusion">{escape(conclude_comparison(comparison))}</p>{omitted}
{sections}
</html>
"""
    storage.write_text(path, page)


def _render_task(task: TaskComparison, trust: bool) -> str:
    headings, *rows = format_cells(task)
    table = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>\n"
        for tag, row in [("th", headings), *(("td", row) for row in rows)]
    )
    curve_note = (
        "The dotted line is the threshold."
        if task.metric.curve
        else "The table's metric is computed only at the end of a run, so these show the return."
    )
    return f"""<table>{table}</table>
<p class="note">The second column is the interquartile mean (IQM) over seeds of the last policy's
{escape(task.metric.title)}, and the third is the confidence interval of that mean. The fourth
counts last policies. The rest are medians over seeds, starting with when the threshold was first
met. Seconds count learning only. Memory is all that the learner stores, the replay buffer included.
</p>
<h3>Learning curves</h3>
{_render_image(draw_curves(task), "Learning curves")}
<p class="note">Interquartile means, with 95% confidence intervals from {MIN_SEEDS} seeds on.
Bands are cut to the range of the seeds.
Evaluations during training are greedy. {curve_note}</p>
{_render_maps(task, trust)}
"""


def _render_maps(comparison: TaskComparison, trust: bool) -> str:
    runs = {label: comparison.get_median_run(label) for label in comparison.learners}
    if not all("optimal_value" in run.result for run in runs.values()):
        return ""
    try:
        configs = [load_config(run.directory, {}, trust=trust) for run in runs.values()]
        task, gamma = configs[0].task, max(config.run.gamma for config in configs)
        exact = ExactScorer(task, task, gamma)
        panels = [Panel(f"optimal, γ = {gamma}", exact.solution.values, exact.solution.policy)]
        for (label, run), config in zip(runs.items(), configs, strict=True):
            policy = load_run_policy(run.directory, config, last=True)
            panels.append(create_learned_panel(label, policy, exact))
    except UserError as reason:
        return f'<p class="note">No maps: {escape(str(reason))}</p>'
    figure = create_presentation(task).draw_maps(panels)
    return f"""<h3>What was learned</h3>
{_render_image(figure, "Learned values and policies beside the optimal ones")}
<p class="note">Each learner's median seed. Values are the learner's own estimates, on the optimum's
scale: the best Q, or the critic's value of the exploring policy.</p>"""


def _render_image(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
