# Fitted fuel models, version 3.1, of the CIRCLES consortium (Khoudari et al., arXiv 2310.06297;
# coefficients published under BSD-3-Clause). docs/vehicle-models.md gives the formula.
# Their midsize sedan is left out: its fit rewards pulse-and-glide by up to 47%.
compact_sedan:
  fuel: petrol
  f_idle: 0.0972
  c: [0.15918, 0.013463, 0.0, 3.1889e-05]
  p: [0.047828, 0.086975, 6.825e-08]
  q: [0.0025557, 0.019099]
  z: [0.13285, 0.77984, 0.0019733]
  b: [3.3605, 41.6037, 0.00021189, 8.9362, 3.9757, 0.24476]
  floor: [0.0972, 0.0]
  cut: [5.04, -0.26981, -0.0023996, -9.0623, -0.00029215, -0.011899]
midsize_suv:
  fuel: petrol
  f_idle: 0.1637
  c: [0.22498, 0.021292, 0.0, 3.7654e-05]
  p: [0.17419, 0.094617, 0.00071347]
  q: [0.0, 0.02884]
  z: [2.3211, 0.74453, 0.013073]
  b: [3.3377, 53.4583, 0.00023901, 9.1847, 8.1403, 0.034303]
  floor: [0.1637, 0.0]
  cut: [9.16, -0.26854, -0.0015267, -9.4305, -0.00032843, -0.0053817]
pickup:
  fuel: petrol
  f_idle: 0.1999
  c: [0.26318, 0.023432, 0.0, 5.5207e-05]
  p: [0.23805, 0.10287, 0.0012594]
  q: [0.0, 0.030277]
  z: [3.766, 0.69241, 0.023785]
  b: [3.0163, 60.3816, 0.00038328, 9.1334, 8.9129, 0.0063029]
  floor: [0.1999, 0.0]
  cut: [11.0, -0.26463, -0.0013822, -9.4942, -0.00039814, -0.004408]
class4_pnd:
  fuel: diesel
  f_idle: 0.1923
  c: [0.24292, 0.03827, 0.0, 0.00018703]
  p: [0.65006, 0.33381, 0.0025519]
  q: [0.36738, 0.042944]
  z: [2.0694, 3.7719, 0.0]
  b: [1.2639, 14.9616, 0.00049533, 9.5693, 7.5025, 0.099425]
  floor: [0.0, 0.031719]
  cut: null
class8_tractor:
  fuel: diesel
  f_idle: 0.2384
  c: [0.59448, 0.082609, 0.0, 0.00027278]
  p: [0.20476, 1.1962, 0.019119]
  q: [0.0, 0.14424]
  z: [0.88147, 11.1899, 0.18836]
  b: [2.4229, 8.4463, 0.00026269, 9.7395, 8.6171, 0.15762]
  floor: [0.49109, 0.025152]
  cut: null

# Data-sheet figures of two typical cars. efficiency, regeneration and idle_power may be left out.
petrol_hatchback:
  fuel: petrol
  mass: 1400  # kg, with the load
  drag_area: 0.68  # m²: drag coefficient times frontal area
  rolling_resistance: 0.009
  power: 95  # kW
  efficiency: 0.36  # the engine's or motor's peak
electric_hatchback:
  fuel: electric
  mass: 1750
  drag_area: 0.7
  rolling_resistance: 0.008
  power: 150
  efficiency: 0.95
