# @package _global_
defaults:
  - q_learning

algo:
  name: sarsa
  type: sarsa
