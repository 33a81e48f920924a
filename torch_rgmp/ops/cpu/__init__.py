"""CPU kernels, compiled by numba on first use and cached on disk.

numba notices a change to a kernel's own file only. After editing `simd.py`, or the signature in
`matmul.py`, delete this folder's `__pycache__`.
"""
