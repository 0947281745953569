# @package _global_
defaults:
  - dqn

algo:
  name: conservative_dqn
  type: conservative_dqn:ConservativeDQN
  epsilon_fraction: 0.6
