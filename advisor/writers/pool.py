"""The elastic pool as a C++ header, with a self-test. It is the same for every card."""

import inspect

from gpu_advisor.writers.templating import render


def pool_files() -> dict[str, bytes]:
    from gpu_advisor.kernels.pool import policy  # only those who ask for the header wait for these
    from gpu_advisor.writers.cpp import translate

    translated = translate(inspect.getsource(policy))
    names = {"elastic_pool.h": "elastic_pool.h.j2", "self_test.cpp": "self_test.cpp", "Makefile": "Makefile.j2"}
    return {name: render(f"pool/{path}", policy=translated).encode() for name, path in names.items()}
