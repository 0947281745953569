# The built-in values of algo.type and env.type, each of which is also a file in algo/ or env/.
# A run stores the name, so a class can move freely, and a name can change only through a migration.
types:
  algo:
    dqn: rl_deep.algos.dqn:DQN
    ppo: rl_deep.algos.ppo:PPO
    q_learning: rl_deep.algos.tabular:QLearning
    reinforce: rl_deep.algos.reinforce:Reinforce
    sac: rl_deep.algos.sac:SAC
    sarsa: rl_deep.algos.tabular:Sarsa
  env:
    cartpole: rl_deep.tasks.cartpole:CartPole
    cruise: rl_deep.vehicles.cruise:Cruise
    gridworld: rl_deep.tasks.gridworld:GridWorld
    gym: rl_deep.envs.gym:GymTask
    lane: rl_deep.vehicles.lane:Lane
    pendulum: rl_deep.tasks.pendulum:Pendulum
    simulator: rl_deep.envs.simulator:UserSimulator
    traffic: rl_deep.vehicles.traffic:Traffic

# Paths and other free text, which an override gives as typed: out=007 is not the number 7.
text_settings: [out, resume, init_from, run, runs, algo.reference, env.map, env.leader]
text_or_integer_settings: [env.columns.time, env.columns.speed, env.columns.grade]

# How the policy of a task with a guard acts outside that task: subclasses of `Deployment`.
deployments:
  traffic: rl_deep.vehicles.deployment:TrafficDeployment
