"""The independent random streams of a run's seed, so that evaluating cannot affect learning."""

from enum import IntEnum

from rl_deep.engine.random import Seed


class SeedStream(IntEnum):
    """The values are part of the stored format: `evaluate` reproduces a run's score from them."""

    LEARNING = 0  # the learner derives its own streams from this one, by name
    PERIODIC_EVALUATION = 1
    FINAL_EVALUATION = 2
    SELECTION = 3

    def get_entropy(self, run_seed: int, *indices: int) -> list[int]:
        return [run_seed, self.value, *indices]

    def create_seed(self, run_seed: int, *indices: int) -> Seed:
        return Seed(self.get_entropy(run_seed, *indices))
