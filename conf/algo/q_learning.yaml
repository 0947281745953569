# @package _global_
defaults:
  - override /env: gridworld

steps: 200000

algo:
  name: q_learning
  type: q_learning
  episodes: null  # a budget in episodes, in place of steps
  lr: 0.15
  lr_schedule: constant  # or robbins_monro: lr / n^lr_power at the nth visit to a state and action
  lr_power: 0.7
  initial_value: 0.0
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_decay: null  # ε's factor per episode; null makes ε fall over epsilon_fraction of the run
  epsilon_fraction: 0.5
  bins: null  # per entry of a Box, as a number or a list; null is the task's grid, one per integer, or 10
  low: null  # where the bins begin and end, as lists; null takes the space's bounds
  high: null
