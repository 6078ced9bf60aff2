"""The kernels on PyTorch's tensors, streams and allocator. Only `gpu_advisor.ops` imports this."""
