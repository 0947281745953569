name: cartpole
type: cartpole
max_steps: 500
