"""Process-wide settings that several layers read."""


class Settings:
    op_determinism = False
    """Whether the program has asked that nothing depend on timing."""
    tensor_float_32 = True
    """Whether a GPU may round the operands of float32 products to 10 bits."""
