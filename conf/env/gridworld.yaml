# @package _global_
gamma: null  # 0.95, or 1 − 1/L if the shortest path to a goal has L > 20 moves

env:
  name: gridworld
  type: gridworld
  map: [SFFF, FHFF, FFFH, FFFG]  # rows of S start, F free, H pit, G goal and # wall; or a text file
  size: null  # generates a square map of this size instead
  map_seed: 0  # for a generated map, and for placing obstacles
  pit_share: 0.1  # of a generated map
  slip: 0.0  # the probability of moving at right angles instead, half to each side
  obstacles: 0  # that move back and forth, and count as pits
  patrol_length: 3  # the cells of each obstacle's route
  observation: index  # index, coordinates, or picture, an 84×84 grayscale image
  goal_reward: 10.0
  pit_reward: null  # −10, or L·step_reward if that is lower
  step_reward: -0.1
  max_steps: null  # null grows with the map, from 60 on 4×4
