"""Fused GPU kernels, written in Triton. Only `nnvmc.ops` and KFAC's inverses call them.

Importing a kernel's module imports Triton, so do it only once `device.obstacle` has found none.
"""
