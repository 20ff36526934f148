"""What a type rule raises."""


class TypeConflict(Exception):
    """PyTorch would reject these operands whatever their unknown sizes are. The message says why."""


class Undecidable(Exception):
    """The result's rank or dtype depends on something known only at run time. The message says what."""
