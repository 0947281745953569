# Later entries win: this file, the task, the algorithm, their preset, and then the command line.
defaults:
  - shared/hydra
  - shared/task
  - _self_
  - env: gridworld  # each algorithm overrides this with its own default
  - algo: dqn
  - optional preset: ${algo}_${env}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
steps: ???  # environment steps; set by the algorithm or the preset
device: auto  # auto, cpu, cuda or cuda:N
engine: auto  # auto, compiled, torch, or torch_only to run on the CPU just what CUDA runs
threads: null  # the most cores that a run may use; null is all
resume: null  # a run directory to continue
init_from: null  # a run directory whose weights and scaling to start from
trust: false  # let the resumed run import the modules that its config names
callback: null  # module:name of f(step, metrics), called at each log point; True finishes the run
quiet: false  # print nothing but errors

eval:
  every: null  # steps between evaluations; 0 is only at the end
  times: 10  # evaluations in a run, if `every` is null
  episodes: 100  # for the final score
  quick_episodes: 20  # for each periodic evaluation, if fewer than `episodes`
  max_steps: 10000  # truncates the episodes of a task that has no time limit
  stop_threshold: null  # finish once an evaluation's mean return reaches this
  exact: true  # on a finite task, also compute the exact regret

log:
  every: null  # steps between log points; null follows `times`
  times: 100

checkpoint:
  every: null  # steps between checkpoints; null is one a minute, 0 is only at the end

cuda:
  graphs: true  # replay each rollout and update as one CUDA graph
  precision: tf32  # of matrix products: tf32, or tf32x3, which is close to float32 and slower
  preset: {}  # settings that a preset changes on a GPU, unless you type them
