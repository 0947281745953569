# @package _global_
defaults:
  - override /env: traffic

steps: 300000

algo:
  name: ppo
  type: ppo
  hidden: [64, 64]  # of the actor and of the critic, which share nothing
  activation: tanh  # relu or tanh
  network: null  # module:name of a function (inputs, outputs) -> nn.Module, in place of the MLP
  scale_observations: true  # standardize continuous observations by their running mean and variance
  lr: 0.001
  value_lr: ${.lr}
  lr_final_share: 0.0  # both rates fall linearly to this share; 1 holds them constant
  max_grad_norm: 0.5
  num_envs: 8
  rollout_steps: 256  # per environment
  batch_size: 256
  epochs: 10
  gae_lambda: 0.95
  initial_std: 0.6  # of a continuous action, as a share of half its range
  entropy_bonus: 0.0
  objective: adaptive_kl  # adaptive_kl, fixed_kl or clip
  kl_target: 0.01  # adaptive_kl: the KL(old ‖ new) that each rollout's update aims for
  kl_limit: 4.0  # adaptive_kl: an update beyond this many targets is shortened; null never does
  beta: 1.0  # the weight of KL(old ‖ new): at first for adaptive_kl, throughout for fixed_kl
  beta_min: 0.01
  beta_max: 1000.0
  clip_range: 0.2  # clip: the paper's ε
  reference: null  # a run of ppo or reinforce, whose policy this one is to stay near
  reference_beta: 0.1  # the price of KL(policy ‖ reference), in reward per nat and step
  joint_actions: null  # for an action of many parts, one output per combination; null is false
