# @package _global_
defaults:
  - override /env: pendulum

steps: 20000

algo:
  name: td3
  type: td3:TD3
  hidden: [64, 64]
  activation: relu
  network: null
  scale_observations: true
  lr: 0.003
  lr_final_share: 0.0
  max_grad_norm: null
  num_envs: 1
  batch_size: 128
  buffer_size: 100000
  learning_starts: 500
  train_every: 2  # with policy_delay, one critic step for each environment step
  gradient_steps: 1
  n_step: 1
  tau: 0.02
  policy_delay: 2  # critic steps for each actor step
  exploration_std: 0.2  # these three are fractions of half the action's range
  smoothing_std: 0.2
  smoothing_limit: 0.5
