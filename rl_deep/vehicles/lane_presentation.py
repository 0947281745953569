"""The lane task's summary lines and comparison metrics."""

from typing import override

from rl_deep.reports.metrics import Metric
from rl_deep.reports.presentation import Presentation
from rl_deep.runs.training import Result
from rl_deep.vehicles.lane import Lane

_COSTS = {
    "incident_rate": "incident rate",
    "rms_jerk_mps3": "RMS longitudinal jerk, m/s³",
    "rms_lateral_jerk_mps3": "RMS lateral jerk, m/s³",
    "chatter_per_s": "travel of the controls, 1/s",
    "both_pedals_pct": "time on both pedals, %",
}


class LanePresentation(Presentation[Lane]):
    metrics = (
        Metric("distance_m", "distance per episode, m", "distance_m"),
        *(Metric(key, title, key, lower_is_better=True) for key, title in _COSTS.items()),
    )

    @override
    def describe_scores(self, result: Result) -> list[str]:
        return [
            f"{driver}: {result[f'{prefix}distance_m']:.0f} m an episode, "
            f"with an incident in {result[f'{prefix}incident_rate']:.1%}. "
            f"RMS jerk {result[f'{prefix}rms_jerk_mps3']:.1f} m/s³, "
            f"lateral {result[f'{prefix}rms_lateral_jerk_mps3']:.1f}; "
            f"both pedals {result[f'{prefix}both_pedals_pct']:.1f}% of the time."
            for driver, prefix in (("Policy", ""), ("Baseline", "baseline_"))
        ]
