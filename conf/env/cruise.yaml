name: cruise
type: cruise
vehicle: midsize_suv  # a name in conf/vehicles.yaml, or a mapping in one of its layouts
distance_price: 0.09  # g/m, or Wh/m if electric. A heavier vehicle needs a higher price, or it parks
jerk_price: 0.1  # g or Wh per (m/s²)² of change in acceleration
max_speed: 50.0  # m/s
max_braking: 4.5  # m/s²
max_acceleration: 3.0  # m/s²
resolution: 0.1  # of the grid, in m/s and m/s²
actions: null  # null is every acceleration on the grid; 3 is decelerate, hold and accelerate
nudge: 1.0  # m/s², with actions=3
noise: 0.0  # the probability that a request is off by one cell, half in each direction
max_steps: 200
