name: pendulum
type: pendulum
max_steps: 200
