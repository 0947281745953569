"""Every learner trains on unusual spaces, and its loaded policy takes raw observations."""

import pytest
from helpers import train
from probes import Echo, FarEcho, NestedEcho

import rl_deep

DQN = "algo=dqn steps=500 algo.learning_starts=50 algo.lr=0.01 algo.epsilon_end=0.5"
LEARNERS = [
    "algo=q_learning steps=500",
    "algo=sarsa steps=500",
    DQN,
    f"{DQN} engine=torch_only",
    "algo=ppo steps=20000",
    "algo=ppo steps=3000 algo.rollout_steps=16 engine=torch_only algo.lr=0.01 algo.epochs=4",
    "algo=reinforce steps=40000",
    "algo=reinforce steps=3000 algo.episode_steps=4 algo.lr=0.01 engine=torch_only",
]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("env", [Echo, NestedEcho, FarEcho])
def test_the_cue_is_learned_and_the_loaded_policy_acts_on_it(learner, env):
    result = train(f"{learner} eval.episodes=20", env=env)
    assert result["return_mean"] == 1
    policy, probe = rl_deep.load(result["out"]), env()
    for cue in (-1, 0, 1):
        action = policy(probe.show(cue))
        assert probe.action_space.contains(action)
        assert action == pytest.approx(probe.answer(cue))


@pytest.mark.parametrize("learner", ["q_learning steps=10000", "dqn steps=3000", "ppo steps=10000"])
def test_blackjack_learns_to_hit_on_11_and_stick_on_20(learner):
    policy = rl_deep.load(train(f"algo={learner} env=Blackjack-v1")["out"], last=True)
    hit_rates = [
        policy([(total, dealer, 0) for dealer in range(1, 11)], deterministic=True).mean()
        for total in (11, 20)
    ]
    assert hit_rates == pytest.approx([1, 0], abs=0.25)
