"""The files that stand beside an emitted attention kernel. In them, phase_ stands for decode_ or prefill_."""
