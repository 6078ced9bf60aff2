"""The errors that reach a user as a message. They live here because every layer raises them."""


class AdvisorError(Exception):
    """A fault that the user can put right. The message names the cause and the way out."""


class GpuError(AdvisorError):
    """A driver or a kernel compiler refused a call."""


class OutOfMemoryError(GpuError):
    """The card could not make an allocation."""


class PoolUnusableError(GpuError):
    """An elastic pool was closed, or lost its memory. No address that it gave may be used again."""
