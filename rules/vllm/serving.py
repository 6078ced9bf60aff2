"""vLLM's address, and its rings in shared memory (distributed/device_communicators/shm_broadcast.py)."""

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.engine import Listener, SharedMemory
from gpu_advisor.rules.paged import serving
from gpu_advisor.rules.vllm.budget import VllmServer

PORT, KEY_VARIABLE = 8000, "VLLM_API_KEY"
_REQUEST_RING, _REPLY_RING = 160 * MIB, 240 * MIB


def listener(server: VllmServer) -> Listener | None:
    return serving.listener(server.setup, "0.0.0.0", PORT, KEY_VARIABLE)


def shared_memory(server: VllmServer) -> SharedMemory:
    """Each ring is compared with the free space on its own, and takes pages only as it is written."""
    setup = server.setup
    ringed = setup.parallel.tensor * setup.parallel.pipeline > 1
    checked = ringed and setup.settings.version.since("0.27")
    return serving.shared_memory(setup, _REPLY_RING * checked, (_REQUEST_RING + _REPLY_RING) * ringed)
