"""`tf.__internal__.distribute`."""


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables itself. The only replica always may."""
    return True
