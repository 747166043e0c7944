"""The ways in which a case can fail to run."""


class MeterError(Exception):
    """A fault of the kernel, or something that the meter cannot run."""


class TrapError(MeterError):
    """The kernel stopped itself."""
