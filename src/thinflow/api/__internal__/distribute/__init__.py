"""`tf.__internal__.distribute`."""


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables itself. Each updates its own copies."""
    return True
