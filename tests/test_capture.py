"""What CUDA graphs will do, checked without a GPU."""

import pytest
import torch
from helpers import LEARNER_TASK_PAIRS, assert_states_equal, create_test_agent, train
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl_deep import UserError
from rl_deep.engine.base import TorchEngine, repeat_calls
from rl_deep.runs.config import create_config


def list_tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


class OnDeviceOnly(TorchDispatchMode):
    """`meta` raises on a synchronization or a data-dependent shape. This rejects the rest."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        indexing = "index" in operation.__name__
        moving = indexing or "copy" in operation.__name__
        for x in list_tensors((args, kwargs)):  # a plain number may pass, unless it is copied
            assert x.is_meta or (x.ndim == 0 and not moving), f"{operation} takes a CPU tensor"
        # Torch lowers `x[mask] = scalar` to masked_fill_, and other masks to index operations.
        # Autograd's out-of-place masked_fill has a static shape.
        name = operation.overloadpacket.__name__
        assert "masked" not in name or name == "masked_fill", f"{operation} takes a mask"
        if indexing:
            assert all(x.dtype != torch.bool for x in list_tensors(args[1])), (
                f"{operation} takes a mask"
            )
        return operation(*args, **(kwargs or {}))


def test_the_guard_rejects_what_a_graph_cannot_hold():
    x = torch.zeros(3, device="meta")
    with OnDeviceOnly(), pytest.raises(AssertionError, match="mask"):
        x[x > 0] = 1
    with OnDeviceOnly(), pytest.raises(AssertionError, match="mask"):
        x[x > 0] = x
    with OnDeviceOnly(), pytest.raises(AssertionError, match="CPU tensor"):
        x[torch.tensor([0])]


@pytest.mark.parametrize("overrides", LEARNER_TASK_PAIRS)
def test_learning_stays_on_the_device(overrides):
    agent = create_test_agent(overrides, on=TorchEngine("meta"))
    with OnDeviceOnly():
        agent.learn(8)
    assert agent.steps == 8


class Tape(TorchDispatchMode):
    """A stand-in for a CUDA graph: it records one call's operations, and from then on repeats just
    those, on the same storage and with the same Python numbers, running no Python of the caller's.
    """

    def __init__(self, function):
        super().__init__()
        self.function, self.operations = function, None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, (
            "a device-to-host synchronization"
        )
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            # Detached views keep the storage alive, and their shapes whatever happens next.
            kept = torch.utils._pytree.tree_map_only(
                torch.Tensor, torch.detach, (args, kwargs or {}, result)
            )
            self.operations.append((operation, *kept))
        return result

    def __call__(self):
        if self.operations is None:
            self.operations = []
            with self:
                self.function()
            return
        for operation, args, kwargs, kept in self.operations:
            result = operation(*args, **kwargs)
            if not operation._schema.is_mutable:
                for old, new in zip(list_tensors(kept), list_tensors(result), strict=True):
                    old.copy_(new)


class TapeEngine(TorchEngine):
    def create_graph(self, function):
        return repeat_calls(Tape(function))


@pytest.mark.parametrize("overrides", LEARNER_TASK_PAIRS)
def test_replaying_one_recording_learns_what_running_the_code_does(overrides):
    eager, taped = (
        create_test_agent(f"{overrides} steps=40", on=kind("cpu"))
        for kind in (TorchEngine, TapeEngine)
    )
    eager.learn(40)
    taped.learn(40)
    assert_states_equal(eager, taped)
    assert eager.get_metrics() == taped.get_metrics()


def test_the_tape_freezes_python_numbers_as_a_graph_does():
    total, rates = torch.zeros(1), [2, 1]
    tape = Tape(lambda: total.add_(rates.pop()))
    tape(), tape()
    assert total == 2


def test_a_gpu_takes_the_presets_for_it_unless_the_user_says_otherwise(monkeypatch):
    on_cpu = create_config(["algo=ppo", "env=pendulum", "device=cpu"], {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    on_cuda = create_config(["algo=ppo", "env=pendulum", "steps=77"], {})
    assert on_cuda.algo.num_envs >= 1024 > on_cpu.algo.num_envs
    assert on_cuda.run.steps == 77


def test_running_out_of_gpu_memory_names_the_settings(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("rl_deep.algos.dqn.DQN.learn", exhausted)
    with pytest.raises(UserError, match=r"Lower algo\.num_envs"):
        train("algo=dqn")
