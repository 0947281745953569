# @package _global_
defaults:
  - override /env: cartpole

steps: 1000000

algo:
  name: reinforce
  type: reinforce
  hidden: [64, 64]  # of the policy and of the baseline, which share nothing
  activation: tanh  # relu or tanh
  network: null  # module:name of a function (inputs, outputs) -> nn.Module, in place of the MLP
  scale_observations: true  # standardize continuous observations by their running mean and variance
  lr: 0.005
  lr_final_share: 0.0  # both rates fall linearly to this share; 1 holds them constant
  max_grad_norm: null
  num_envs: 4
  episode_steps: 250  # the longest episode to expect of a task that declares no time limit
  initial_std: 0.6  # of a continuous action, as a share of half its range
  entropy_bonus: 0.0
  baseline: learned  # or none
  value_lr: 0.002
  value_epochs: 1  # passes of the baseline over each rollout
  batch_size: 256  # of the baseline; the policy takes one step on the whole rollout
  joint_actions: null  # for an action of many parts, one output per combination; null is false
