"""The rule for metrics that depend on substitutes for unparsable completions."""

MAX_FALLBACK_RATE = 0.5


def is_mostly_fallback(fallback_rate: float) -> bool:
    """Return whether a metric with this share of substituted decisions is not the model's."""
    return fallback_rate > MAX_FALLBACK_RATE
