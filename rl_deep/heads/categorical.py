"""The terms of a categorical distribution over a row of logits, and their gradients."""

from collections.abc import Callable

from rl_deep.engine.losses import Term, Terms
from rl_deep.engine.ops import broadcast, column_range, exp, gather, log_sum_exp, reduce_sum
from rl_deep.engine.types import Array, Index, Value


def _compute_log_prob(logits: Array, i: Index, action: Array) -> Value:
    return gather(logits, i, action[i, 0]) - log_sum_exp(logits, i)


def _add_log_prob_gradient(
    gradient: Array, weight: Value, logits: Array, i: Index, action: Array
) -> None:
    normalizer = log_sum_exp(logits, i)
    for j in column_range(logits):
        gradient[i, j] += weight * ((j == action[i, 0]) - exp(logits[i, j] - normalizer))


def _compute_entropy(logits: Array, i: Index) -> Value:
    """−Σ p·log p"""
    normalizer, entropy = broadcast(log_sum_exp(logits, i)), 0.0
    for j in column_range(logits):
        log_p = logits[i, j] - normalizer
        entropy -= reduce_sum(exp(log_p) * log_p)
    return entropy


def _add_entropy_gradient(gradient: Array, weight: Value, logits: Array, i: Index) -> None:
    normalizer, entropy = log_sum_exp(logits, i), _compute_entropy(logits, i)
    for j in column_range(logits):
        log_p = logits[i, j] - normalizer
        gradient[i, j] -= weight * exp(log_p) * (log_p + entropy)


def _compute_kl(logits: Array, i: Index, old_outputs: Array) -> Value:
    """KL(old ‖ new) = Σ q·(log q − log p). From logits, it is finite where p underflows."""
    normalizer, kl = broadcast(log_sum_exp(logits, i)), 0.0
    old_normalizer = broadcast(log_sum_exp(old_outputs, i))
    for j in column_range(logits):
        log_q = old_outputs[i, j] - old_normalizer
        kl += reduce_sum(exp(log_q) * (log_q - (logits[i, j] - normalizer)))
    return kl


def _add_kl_gradient(
    gradient: Array, weight: Value, logits: Array, i: Index, old_outputs: Array
) -> None:
    normalizer, old_normalizer = log_sum_exp(logits, i), log_sum_exp(old_outputs, i)
    for j in column_range(logits):
        p, q = exp(logits[i, j] - normalizer), exp(old_outputs[i, j] - old_normalizer)
        gradient[i, j] += weight * (p - q)


CATEGORICAL_TERMS = {
    "log_prob": Term(_compute_log_prob, _add_log_prob_gradient),
    "entropy": Term(_compute_entropy, _add_entropy_gradient),
    "kl": Term(_compute_kl, _add_kl_gradient),
}


def sum_over_entries(get_columns: Callable[[int], slice], entry_count: int) -> Terms:
    """Return the terms of independent entries, each with the logits in `get_columns(k)`."""

    def compute_log_prob(outputs: Array, i: Index, action: Array) -> Value:
        log_prob = 0.0
        for k in range(entry_count):
            log_prob += _compute_log_prob(outputs[:, get_columns(k)], i, action[:, k:])
        return log_prob

    def add_log_prob_gradient(
        gradient: Array, weight: Value, outputs: Array, i: Index, action: Array
    ) -> None:
        for k in range(entry_count):
            block = get_columns(k)
            _add_log_prob_gradient(gradient[:, block], weight, outputs[:, block], i, action[:, k:])

    def compute_entropy(outputs: Array, i: Index) -> Value:
        entropy = 0.0
        for k in range(entry_count):
            entropy += _compute_entropy(outputs[:, get_columns(k)], i)
        return entropy

    def add_entropy_gradient(gradient: Array, weight: Value, outputs: Array, i: Index) -> None:
        for k in range(entry_count):
            block = get_columns(k)
            _add_entropy_gradient(gradient[:, block], weight, outputs[:, block], i)

    def compute_kl(outputs: Array, i: Index, old_outputs: Array) -> Value:
        kl = 0.0
        for k in range(entry_count):
            block = get_columns(k)
            kl += _compute_kl(outputs[:, block], i, old_outputs[:, block])
        return kl

    def add_kl_gradient(
        gradient: Array, weight: Value, outputs: Array, i: Index, old_outputs: Array
    ) -> None:
        for k in range(entry_count):
            block = get_columns(k)
            _add_kl_gradient(
                gradient[:, block], weight, outputs[:, block], i, old_outputs[:, block]
            )

    return {
        "log_prob": Term(compute_log_prob, add_log_prob_gradient),
        "entropy": Term(compute_entropy, add_entropy_gradient),
        "kl": Term(compute_kl, add_kl_gradient),
    }
