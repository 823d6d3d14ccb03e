"""Process-wide settings that several layers read."""


class Settings:
    op_determinism = False
    """Whether the program has asked that nothing depend on timing."""
