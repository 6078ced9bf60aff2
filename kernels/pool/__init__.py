"""A pool of VRAM that shrinks and regrows at fixed addresses, on CUDA's and HIP's virtual-memory calls."""
