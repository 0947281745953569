# @package _global_
steps: 18000000
gamma: 0.997
env:
  leaders: 1536
  max_steps: 1600
  residual: true
  max_request: 1.0
eval:
  times: 5
  quick_episodes: 50
algo:
  hidden: [32, 32]
  activation: relu
  lr: 0.002
  value_lr: 0.003
  num_envs: 128
  rollout_steps: 128
  batch_size: 512
  epochs: 1
  gae_lambda: 0.94
  initial_std: 0.2
  kl_target: 0.003
  entropy_bonus: 0.005
cuda:
  preset:
    steps: 80000000
    algo: {num_envs: 1024, rollout_steps: 64, batch_size: 2048}
