"""Whatever a learner lists in `saved` is restored, or refused."""

import io
from collections import deque

import numpy as np
import pytest
import torch

from rl_deep import UserError
from rl_deep.engine.state import capture_state, restore_state


class Holder:
    saved = ("value",)

    def __init__(self, value):
        self.value = value


def restore_through_file(initial, final):
    file = io.BytesIO()
    torch.save(capture_state(Holder(final)), file)
    file.seek(0)
    return restore_state(Holder(initial), torch.load(file, weights_only=True)).value


@pytest.mark.parametrize(
    ("initial", "final"),
    [
        (np.float32(0), np.float32(1.5)),
        (np.int64(0), np.int64(3)),
        ([], [1.0, 2.0]),
        ([1, 2, 3], [4]),
        ((0, "a"), (1, "b")),
        ({"a": 0}, {"a": 1, "b": [2]}),
        (None, 0.5),
        ([np.zeros(2), 0], [np.ones(2), 7]),
    ],
)
def test_values_are_restored_with_their_types(initial, final):
    restored = restore_through_file(initial, final)
    np.testing.assert_equal(restored, final)
    assert type(restored) is type(final)


@pytest.mark.parametrize(
    ("initial", "final", "message"),
    [
        (deque(), deque([1]), "saved.value has type deque"),
        ([], [np.ones(2)], "saved.value.0 held an array"),
    ],
)
def test_other_values_are_refused_by_name(initial, final, message):
    with pytest.raises(UserError, match=message):
        restore_through_file(initial, final)
