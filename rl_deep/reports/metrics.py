"""The quantities by which runs can be compared."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Metric:
    name: str  # as in `compare metric=NAME`
    title: str
    # A key of the final scores, whose last_KEY in result.json is compared. None takes the end of
    # `curve` instead.
    result_key: str | None
    curve: str | None = None  # its name in metrics.csv, if it is logged during training
    lower_is_better: bool = False
    depends_on: tuple[str, ...] = ()  # prefixes of settings, beyond the task's, that define it

    @property
    def sign(self) -> int:
        """The factor that makes a higher score a better one."""
        return -1 if self.lower_is_better else 1


REGRET = Metric(
    "regret", "regret", "regret", "exact/regret", lower_is_better=True, depends_on=("gamma",)
)
REGRET_PCT = replace(
    REGRET,
    name="regret_pct",
    title="regret, % of the optimal value",
    result_key="regret_pct",
    curve="exact/regret_pct",
)
REGRETS = (REGRET, REGRET_PCT)
RETURN = Metric("return", "evaluation return", "return_mean", "eval/return")
SUCCESS_RATE = Metric("success_rate", "success rate", "success_rate", "eval/success_rate")
TRAIN_RETURN = Metric(
    "train_return", "return while exploring", None, "train/return", depends_on=("shaping.",)
)
