# Any other KEY=VALUE, such as env=cruise or steps=1e5, goes to every run.
defaults:
  - shared/hydra
  - _self_
  - comparison: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

algos: [q_learning, dqn, reinforce, ppo]
learners: {}  # label: settings, in place of algos. As in +learners.slow="algo=dqn algo.lr=1e-4"
base: env=gridworld quiet=true threads=1  # every run's defaults, even where common is replaced
common: eval.times=25  # settings that come before each learner's own
seeds: 10
first_seed: 0
runs: null  # report on the finished runs in this directory, or list of them, and train nothing
trust: false  # with runs: let those runs import the modules that they name, for maps and metrics
metric: auto  # regret, return, success_rate, train_return or a task's own; auto is regret wherever that is exact
threshold: null  # null is a regret of 1%, or a score within 5% of the best on each task
jobs: null  # runs at a time; null is one for each core, or up to 32 streams of a GPU
out: null  # naming the directory of an earlier comparison reuses its runs
