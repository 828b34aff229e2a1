"""The GPU path: compiled layers, FlexAttention over a prefix tree, and CUDA graph decoding."""
