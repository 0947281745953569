# @package _global_
# For every env=MinAtar/…. Tuned on Breakout.
steps: 300000
algo:
  activation: relu
  lr: 0.002
  num_envs: 16
  rollout_steps: 128
  epochs: 3
  entropy_bonus: 0.02
  kl_target: 0.02
