name: ${.id}
type: simulator
id: null  # module:name of a Simulator
params: {}  # replaces fields of its params, as in +env.params.leak=0.04
max_steps: null  # replaces its time limit
