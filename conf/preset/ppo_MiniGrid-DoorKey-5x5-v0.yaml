# @package _global_
# RL Zoo's settings. With a higher lr, rollouts that hold no reward ruin some seeds' policies.
steps: 70000
eval:
  times: 2  # an episode that fails takes 250 steps, so an early evaluation is slow
algo:
  objective: clip
  lr: 0.00025
  lr_final_share: 1.0
  rollout_steps: 128
  batch_size: 64
