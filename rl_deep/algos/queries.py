"""Validating and encoding the arguments of a policy's call: raw observations and action masks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rl_deep.envs.actions import Actions
from rl_deep.envs.batches import is_batch, split_batch
from rl_deep.envs.encoders import Rows
from rl_deep.envs.observations import Observations
from rl_deep.envs.spaces import MASK_KEY
from rl_deep.errors import UserError


class Query(NamedTuple):
    obs: Rows
    masks: NDArray[np.bool_] | None  # for the head to apply, if `obs` has no columns for them
    is_batch: bool

    def unpack(self, results: Rows) -> Any:
        return results if self.is_batch else results[0]


class QueryParser:
    def __init__(self, observations: Observations, actions: Actions) -> None:
        self._observations, self._actions, space = observations, actions, observations.space
        # A policy that was trained with the entry as an ordinary input acts as it was scored.
        self._reads_mask_entry = (
            isinstance(space, spaces.Dict)
            and actions.count > 0
            and (observations.mask_size > 0 or MASK_KEY not in space.spaces)
        )

    def parse(self, observation: Any, action_mask: Any) -> Query:
        observations, actions = self._observations, self._actions
        if is_batched := is_batch(observations.space, observation):
            obs = observations.encode_batch(split_batch(observations.space, observation))
        else:
            obs = observations.encode(observation)[None]
        masks = None
        entry = self._get_mask_entry(observation, len(obs)) if self._reads_mask_entry else None
        for mask in (action_mask, entry):
            if mask is not None:
                rows = (
                    actions.encode_masks(mask, len(obs))
                    if is_batched
                    else actions.encode_mask(mask)[None]
                )
                masks = rows if masks is None else actions.encode_masks(masks & rows, len(obs))
        if not observations.mask_size:
            return Query(obs, masks, is_batched)
        if masks is not None:
            obs[:, observations.feature_count :] = masks
        elif observations.state_masks is None:  # the outputs of illegal actions were never trained
            raise UserError(
                "This policy was trained with action masks, and could choose an illegal action "
                "without one. Pass action_mask=, with 1 for each legal action. To allow them all, "
                f"pass action_mask=[1] * {observations.mask_size}."
            )
        return Query(obs, None, is_batched)

    def _get_mask_entry(self, observation: Any, row_count: int) -> Any:
        if not isinstance(observation, Mapping):
            masks = [self._get_mask_entry(item, 1) for item in observation]
            return masks if any(mask is not None for mask in masks) else None
        mask, stack = observation.get(MASK_KEY), self._observations.stack
        if stack > 1 and getattr(mask, "size", 0) == row_count * stack * self._actions.mask_size:
            # FrameStackObservation stacks this entry too, and the newest mask applies.
            newest = np.asarray(mask).reshape(row_count, stack, -1)[:, -1]
            return newest[0] if row_count == 1 else newest
        return mask
