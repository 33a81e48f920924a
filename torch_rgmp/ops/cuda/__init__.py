"""CUDA kernels, in Triton: `tiles` for small graphs, `gather` for large sparse ones.

Neither uses atomics, so results repeat. Sums are float32 (float64 for float64 input) whatever the
storage type, offsets are 64-bit, and no launch waits for the device once it is tuned.
"""
