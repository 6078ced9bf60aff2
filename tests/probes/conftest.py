import os
import shutil
from pathlib import Path

import pytest

from gpu_advisor.probes.drivers import amdgpu, nvml
from support import compiler
from support.amd import AmdBox, stand_in


@pytest.fixture
def amd_box(tmp_path, monkeypatch):
    monkeypatch.setattr(amdgpu, "SYSFS", tmp_path / "sys")
    monkeypatch.setattr(nvml, "reports", list)
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(tmp_path / "cache"))
    return AmdBox(tmp_path)


@pytest.fixture
def hip_box(amd_box, monkeypatch, tmp_path_factory):
    """The same, where child processes load a stand-in for the HIP runtime and the real compiler."""
    compiler("gfx1201")
    folder, real = amd_box.folder, Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    stand_in(folder, "fake_hip.c", "libamdhip64.so")
    for library in (real / "lib").glob("*.so*"):
        if not library.name.startswith("libamdhip64"):
            (folder / "lib" / library.name).symlink_to(library)

    binaries = tmp_path_factory.getbasetemp() / "hip-binaries"
    binaries.mkdir(exist_ok=True)
    shutil.rmtree(folder / "cache/binaries")
    (folder / "cache/binaries").symlink_to(binaries)
    monkeypatch.setenv("ROCM_PATH", str(folder))
    monkeypatch.setenv("FAKE_HIP", str(folder))
    amd_box.behave(returns=0, lag=0, granule=2 << 20)  # so that the release probe has nothing to wait for
    return amd_box
