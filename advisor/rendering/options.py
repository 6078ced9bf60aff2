"""What the caller of `render` may settle, beside what the file says."""

from pydantic import Field

from gpu_advisor.probes.profile import Record


class Placement(Record):
    """The options of `render`. What is None stays as the config has it."""

    host: str | None = Field(default=None, pattern=r"^[\w.:%-]+$")
    port: int | None = Field(default=None, ge=1, le=65535)
    head_address: str | None = Field(default=None, pattern=r"^[\w.:-]+$")
    image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    model_path: str | None = Field(default=None, min_length=1)
    """Where the weights are on the machine that will serve them."""
    server: str | None = None
    """Of a file's several, the only one to render."""
