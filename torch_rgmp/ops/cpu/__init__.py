"""CPU kernels, compiled by numba on first use and cached on disk.

numba notices a change to a kernel's own file only. After editing a file that kernels import,
such as `simd.py` or `neighbours.py`, delete this folder's `__pycache__`.
"""
