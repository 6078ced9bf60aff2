"""Another process on the card. It holds as many bytes as its last line said, in one plain allocation."""

import contextlib
import sys

from gpu_advisor.kernels.runtimes import runtime_class

kind = runtime_class(sys.argv[1])
runtime, held = kind(kind.devices()[0]), contextlib.ExitStack()
for line in sys.stdin:
    held.close()
    held.enter_context(runtime.scope())
    size = int(line.split()[1])
    print(size and runtime.allocate(size).size, flush=True)
