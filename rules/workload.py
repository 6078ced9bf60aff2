"""What the server will be asked to do. Lengths are per request."""

from pydantic import Field

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.profile import Record

MOST_TOKENS = 2**31 - 1
MOST_REQUESTS = 65_535
MOST_DRAFTED = 64
_USUAL_PROMPT, _USUAL_OUTPUT = 2048, 512


class Load(Record):
    """A workload with nothing left open."""

    context: int
    concurrency: int
    speculative: int
    acceptance: float
    prompt: int
    output: int
    depth: int

    def tokens_per_step(self, drafted: int) -> float:
        """One token, and each drafted one for as long as all before it were accepted."""
        return sum(self.acceptance**earlier for earlier in range(drafted + 1))


class Workload(Record):
    """What is None is taken from the launch that is validated, or chosen by `recommend`."""

    context: int | None = Field(default=None, ge=2, le=MOST_TOKENS)
    concurrency: int | None = Field(default=None, ge=1, le=MOST_REQUESTS)
    speculative: int | None = Field(default=None, ge=0, le=MOST_DRAFTED)
    """Tokens drafted in each step."""
    acceptance: float = Field(default=0.7, ge=0, le=1)
    """The chance that a drafted token is accepted."""
    prompt: int | None = Field(default=None, ge=1, le=MOST_TOKENS)
    output: int | None = Field(default=None, ge=1, le=MOST_TOKENS)
    depth: int | None = Field(default=None, ge=0, le=MOST_TOKENS)
    """Tokens already in the context when decode speed is predicted."""

    @property
    def least_context(self) -> int:
        return max((self.prompt or 1) + (self.output or 1), self.depth or 0)

    def settle(self, context: int, concurrency: int = 1, speculative: int = 0) -> Load:
        """The arguments stand in for what was left open."""
        if self.context and self.least_context > self.context:
            raise AdvisorError(
                f"--prompt with --output, or --depth, needs {self.least_context:,} tokens: "
                f"more than --context, which is {self.context:,}"
            )
        context = self.context or max(context, self.least_context)
        output = self.output or max(1, min(_USUAL_OUTPUT, context // 4, context - (self.prompt or 0)))
        return Load(
            context=context,
            concurrency=self.concurrency or concurrency,
            speculative=speculative if self.speculative is None else self.speculative,
            acceptance=self.acceptance,
            prompt=self.prompt or max(1, min(_USUAL_PROMPT, context - output)),
            output=output,
            depth=context if self.depth is None else self.depth,
        )
