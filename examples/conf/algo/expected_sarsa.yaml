# @package _global_
defaults:
  - dqn

algo:
  name: expected_sarsa
  type: expected_sarsa:ExpectedSarsa
  epsilon_fraction: 0.6
