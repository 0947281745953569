"""QuantEcon's methods on a model saved by parts.py. Prints the fastest, and saves its values."""

import sys
import time

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

directory, gamma, methods = sys.argv[1], float(sys.argv[2]), sys.argv[3:]
going_on, reward = (
    sparse.load_npz(f"{directory}/transitions.npz"),
    np.load(f"{directory}/reward.npy"),
)
states, actions = reward.shape
# Our rows leave out the chance of ending. QuantEcon needs a state for that, which earns nothing.
ending = np.maximum(1 - going_on.sum(1), 0).reshape(-1, 1)
moves = sparse.bmat([[going_on, sparse.csr_matrix(ending)], [None, sparse.eye(1)]], "csr")
state, action = np.divmod(np.arange(states * actions + 1), actions)
model = DiscreteDP(np.append(reward, 0), moves, gamma, state, action)

timings = []
for method in methods:
    model.solve(method, max_iter=2)  # compiles
    start = time.perf_counter()
    values = model.solve(method, epsilon=2e-6, max_iter=100_000).v  # within epsilon / 2
    timings.append((time.perf_counter() - start, method, values))
seconds, method, values = min(timings, key=lambda timing: timing[0])
np.save(f"{directory}/values.npy", values[:states])
print(seconds, method)
