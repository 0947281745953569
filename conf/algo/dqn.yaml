# @package _global_
defaults:
  - override /env: cartpole

steps: 100000

algo:
  name: dqn
  type: dqn
  hidden: [64, 64]
  activation: relu  # relu or tanh
  network: null  # module:name of a function (inputs, outputs) -> nn.Module, in place of the MLP
  scale_observations: true  # standardize continuous observations by their running mean and variance
  lr: 0.001
  lr_final_share: 0.0  # the learning rate falls linearly to this share of lr; 1 holds it constant
  max_grad_norm: 10.0
  num_envs: 1
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000  # environment steps before the first update
  train_every: 1  # environment steps between rounds of updates
  gradient_steps: 1  # updates in a round
  target_every: 200  # gradient steps between copies to the target network
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_fraction: 0.2  # the share of the run over which ε falls, linearly
  double: true
  n_step: 1
  huber_delta: null  # errors beyond this count linearly; null is the squared error
  replay: true  # false learns only from the steps since the last round
  target_network: true  # false bootstraps from the network that is being trained
  joint_actions: null  # for an action of many parts, one output per combination; null is true up to 16
