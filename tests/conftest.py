import contextlib
import functools
import io
import os
import signal

import pytest
from hypothesis import settings

from support import make_gguf

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, and so would its children


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["GPU_ADVISOR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    """Makes a sparse model file from make_gguf's options, once for each."""

    @functools.cache
    def make(options):
        path = tmp_path_factory.mktemp("model") / "model.gguf"
        architecture, *rest = options.split()
        with contextlib.redirect_stdout(io.StringIO()):
            make_gguf.main([architecture, str(path), *rest])
        return path

    return make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where every tool has been installed, only the lack of a GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("GPU_ADVISOR_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report
