defaults:
  - shared/hydra
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a run directory
last: false  # its last policy, instead of the delivered one
network: null  # module:name of the network, if the run trained one of your own
action_mask: false  # add that input even if the policy can act without a mask
out: null  # the directory of policy.onnx; null creates a new one under outputs/
