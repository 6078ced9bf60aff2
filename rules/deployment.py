"""Where a server runs and who may reach it. None of this changes its memory or its speed."""

from pydantic import Field

from gpu_advisor.probes.profile import Record

LOOPBACK = "127.0.0.1"


class Deployment(Record):
    """Where a server listens, and who may reach it."""

    host: str = LOOPBACK
    port: int = Field(default=8080, ge=1, le=65535)
    head_address: str = "node0"
    """Where the other nodes reach the first."""
    api_key_file: str | None = None
    """Secrets are named, never held."""
