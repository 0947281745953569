name: ${.id}
type: gym
id: null  # a registered id, module:id to import the module first, or module:factory
kwargs: {}  # passed to gymnasium.make, or to the factory
max_steps: null  # replaces the environment's own time limit
atari: false  # apply Gymnasium's AtariPreprocessing. env=ALE/… turns this on
wrappers: []  # innermost first: module:Name, or with keywords {type: module:Name, KEYWORD: VALUE}
observation_keys: null  # keeps these keys of a Dict, or these indices of a Tuple or a vector
action_mask: true  # apply the environment's action mask, if it has one
max_instances: null  # how many instances may be open at once; null detects a limit of 1
num_workers: 0  # processes that step the instances; changes no result
worker_timeout: 60.0  # seconds that a worker may take for one step or reset; null is no limit
