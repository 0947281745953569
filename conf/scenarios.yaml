defaults:
  - shared/hydra
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a run directory of env=traffic
last: false  # its last policy, instead of the delivered one
trust: false  # let the run import the modules that its config names
controller: null  # instead of a run: idm, gentle_idm, linear, tuned, mpc, or your own module:name
only: null  # names of scenarios or their prefixes, such as [brake,platoon_60]; null is all
seed: 0  # of the radar's noise and the forecast's errors
out: null  # the directory to write; null makes a new one under outputs/

hydra:
  help:
    template: |
      Give settings as KEY=VALUE. Those of env=traffic choose the car and the driver's settings, such
      as env.time_gap=2.5, env.car.lag=0.5, env.dt=0.1 or env.vehicle=pickup. The exit status is 1
      if a scenario fails.

      The settings, with your changes:

      $CONFIG
