# @package _global_
# A 2×2 factorial design of the replay buffer and the target network, on one-step returns.
common: algo=dqn env=cartpole eval.times=25 steps=40000 algo.n_step=1 algo.double=false
  algo.num_envs=1 algo.train_every=1 algo.lr=0.001 algo.target_every=200
learners:
  both: ""
  no target network: algo.target_network=false
  no replay: algo.replay=false
  neither: algo.replay=false algo.target_network=false
