# @package _global_
gamma: 0.995

env:
  name: traffic
  type: traffic
  vehicle: midsize_suv  # a name in conf/vehicles.yaml, or coefficients in that layout
  dt: 0.5  # s between decisions: 0.1, 0.2 or 0.5
  preview: 0.0  # s of a forecast of the leader that the policy takes; 60 is the usual length
  max_steps: 600  # of a training episode

  # A scored drive. Training samples the car, the time gap and the forecast for each episode
  time_gap: 4.0  # s, from 2.5 to 6: the driver's choice
  set_speed: null  # m/s; null is as fast as the radar's range allows
  car:
    lag: 0.4  # s, up to 0.5
    delay: 0.1  # s, up to 0.2
    gap_noise: 0.5  # m, up to 0.5: a standard deviation
    speed_noise: 0.2  # m/s, up to 0.2
  forecast: wrong  # with a preview: wrong, exact or lost
  wrong_forecast: {time_std: 5.0, time_correlation: 120.0, speed_std: 1.0, speed_correlation: 20.0}
  settling_seconds: 120.0  # unscored, behind a leader at the trace's first speed
  start_gap: 10.0  # m. Settling begins at start_gap + start_time_gap · speed
  start_time_gap: 2.0  # s
  followers: 0  # IDM cars behind ours, in evaluate.py

  # Leaders
  leader: null  # a trace, or a directory of them; null generates all leaders
  columns:  # each a heading, or a column number from 1; null finds it by its heading
    time: null
    speed: null
    grade: null  # none ignores the grade
  # Units, for traces that state none
  time_unit: null  # s (the default), ms, us, ns, min, h or d
  speed_unit: null  # m/s, km/h, mph, knots, ft/s, cm/s, mm/s or m/min
  grade_unit: null  # ratio (rise over run, the default), percent, permille, deg or rad
  holdout_share: 0.2  # of the traces: kept out of training, for the final score
  generated_share: 0.4  # of the training episodes: behind generated leaders, beside the traces
  leaders: 256  # to generate
  leader_seconds: 900.0
  leader_seed: 0
  hills: 0.0  # the standard deviation of a generated road's grade, as rise over run

  # The guard. Values under which it could not prevent contact are refused
  min_gap: 3.5  # m, planned after both cars have stopped
  max_gap: 180.0  # m. The largest gap is max(T·v, 20·T − 10) for the time gap T, up to this
  max_time_gap: 6.0  # s. A longer choice counts as this
  catch_up: 1.0  # m/s², the most that it adds beyond the largest gap, or with no leader in range
  max_acceleration: 2.0  # m/s²
  max_braking: 6.0  # m/s², of the car's brakes
  planned_braking: 5.0  # m/s². The rest is in reserve
  leader_braking: 5.0  # m/s², the hardest to allow for
  radar_range: 200.0  # m

  # The policy's action and reward. Prices are in g/s, or 3 Wh/s for an electric car
  residual: false  # true: the action is added to the request of `tuned`. PPO's preset sets it
  max_request: 2.0  # m/s², the action's bound either way. The guard may brake harder
  gap_credit: 0.9  # the share of its cost at which distance gained is credited
  comfort_price: 0.01  # per (m/s²)² of acceleration
  jerk_price: 0.01  # per (m/s²)² of change in acceleration between steps
  guard_price: 0.05  # per m/s² by which the guard changes the request
  braking_price: 0.3  # per (m/s²)² of braking beyond 2 m/s²
  excess_gap_price: 0.003  # per m beyond the largest gap
  legacy_inputs: null  # the observation of a run from before format 3; set when it is read

  # The fixed rules. Speeds in m/s, gaps in m and s, accelerations in m/s²
  idm: {top_speed: 45.0, standstill_gap: 2.0, time_gap: 1.0, acceleration: 1.3, braking: 2.0}
  gentle_idm: {top_speed: 45.0, standstill_gap: 2.0, time_gap: 3.0, acceleration: 0.8, braking: 2.0}
  linear: {speed_gain: 0.1, gap_gain: 0.008, standstill_gap: 30.0, time_gap: 2.5}
  driver_std: 0.3  # m/s², the standard deviation of a fixed rule when it is algo.reference
  tuned:  # at time gaps of 2.5, 4 and 6 s, from scripts/tune_rule.py
    speed_gain: [0.203, 0.153, 0.122]
    acceleration_gain: [0.455, 0.395, 0.334]
    mean_3_gain: [-0.0365, -0.0315, -0.029]
    mean_10_gain: [-0.0224, -0.00804, 0.00067]
    mean_40_gain: [0.0327, 0.0292, 0.0274]
    gap_gain: [0.0106, 0.00678, 0.00446]
    standstill_gap: [6.0, 6.0, 20.9]
    time_gap: [2.12, 3.4, 4.14]
    far_gain: [0.00453, 0.0154, 0.0114]
    far_margin: [0.954, 6.77, 11.2]
    braking_gain: [0.0, 0.00033, 0.0511]
    coasting_braking: [0.304, 0.284, 0.282]
    coasting_band: [0.367, 0.378, 0.41]
