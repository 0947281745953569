# @package _global_
gamma: 0.99  # the discount; a task may set its own
out: null  # the directory to write; null makes a new one under outputs/

env:
  frame_stack: 1  # observe this many of the latest observations

shaping:
  kind: none  # none, potential, or the unsafe bonus. Only the learner sees it, never the scores
  weight: 1.0
  potential: null  # module:name of a function of the raw observation; null is the task's own
