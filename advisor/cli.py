"""The process: whatever ends it leaves one line, and never a traceback."""

import gc
import os
import sys

from gpu_advisor.kernels.errors import AdvisorError

_INTERRUPTED = 130


def main() -> None:
    # A short process gains nothing from collecting garbage, least of all as it ends, or from a search for plugins.
    gc.set_threshold(200_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115 (if closed, only the status is wanted)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a user's line may be in any script
    try:
        status = _status()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    if status == _INTERRUPTED:
        print("interrupted; no file is left half written", file=sys.stderr)
    gc.freeze()
    sys.exit(status)


def _status() -> int:
    from gpu_advisor.commands import app, options  # here, so that an early Ctrl-C is caught too

    try:
        status = app.run()
        sys.stdout.flush()
        return status
    except AdvisorError as error:
        options.complain(error)
    except OSError as error:  # such as a full disk behind standard output, which Python would flush again as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            options.complain(AdvisorError(f"{error.filename or 'cannot finish the answer'}: {error.strerror or error}"))
    return 2
