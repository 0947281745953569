# @package _global_
gamma: 0.98

env:
  name: lane
  type: lane
  lanes: 3
  min_radius: 80.0  # m, of the sharpest curve
  grip: 6.0  # m/s² of cornering, beyond which the car understeers
  top_speed: 30.0  # m/s
  traffic_speed: [10.0, 18.0]  # m/s: each lane's speed is sampled from this range
  penalty: 5000.0  # for leaving the road or colliding
  chatter_price: 5.0  # times the squared change of steering, throttle and brake in a step
  both_pedals_price: 10.0  # times the smaller of throttle and brake, in each step
  max_steps: 200  # of 0.2 s
