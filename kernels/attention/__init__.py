"""Split-K attention over a KV cache. What decode and prefill share is here, and each has a folder."""
