# @package _global_
# The PPO paper's three objectives. algo.kl_limit is off, since only adaptive_kl would get it.
common: algo=ppo env=pendulum eval.times=25 algo.kl_limit=null
learners:
  adaptive KL: algo.objective=adaptive_kl
  fixed KL: algo.objective=fixed_kl
  clipping: algo.objective=clip
