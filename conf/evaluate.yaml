# A setting that would have no effect on this evaluation is refused.
defaults:
  - shared/hydra
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a run directory
last: false  # its last policy, instead of the delivered one
trust: false  # let the run import the modules that its config names
controller: null  # instead of a run: one of the task's own controllers
base: algo=ppo  # without a run: the defaults of the run settings. PPO's default task is traffic
animate: null  # write episode.gif; null does so if the task can render
out: null  # the directory to write; null makes a new one under outputs/

hydra:
  help:
    template: |
      Give settings as KEY=VALUE. A run's own, such as env.leader=FILE or eval.episodes=1000, can
      be changed too. A task may add settings: traffic has against=[NAME,...], drives=N
      and time_gaps=[SECONDS,...].

      The settings, with your changes:

      $CONFIG
