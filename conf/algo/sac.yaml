# @package _global_
defaults:
  - override /env: pendulum

steps: 100000

algo:
  name: sac
  type: sac
  hidden: [256, 256]  # of the actor and of each critic
  activation: relu  # relu or tanh
  network: null  # module:name of a function (inputs, outputs) -> nn.Module, in place of the MLP
  scale_observations: true  # standardize continuous observations by their running mean and variance
  lr: 0.0005
  lr_final_share: 1.0  # the learning rate falls linearly to this share of lr; 1 holds it constant
  max_grad_norm: null
  num_envs: 1
  batch_size: 256
  buffer_size: 1000000
  learning_starts: 500  # environment steps before the first update
  train_every: 1  # environment steps between rounds of updates
  gradient_steps: 1  # updates in a round
  n_step: 1
  tau: 0.005  # the share by which each update moves the target critics
  initial_alpha: 1.0  # the temperature
  target_entropy: null  # null is −1 for each entry of the action
