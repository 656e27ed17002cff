"""Numba kernels. All are serial, release the GIL and allocate nothing: callers bring the scratch."""
