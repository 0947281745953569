# @package _global_
# Hydra composes settings here, and no more: each command makes its own directory and its own output.
hydra:
  output_subdir: null
  run:
    dir: .
  job:
    chdir: false
  help:
    template: |
      Give settings as KEY=VALUE. `env` also takes any Gymnasium id.

      $APP_CONFIG_GROUPS
      The settings, with your changes:

      $CONFIG
