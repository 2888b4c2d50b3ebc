"""Compiles kernels to machine code with Numba and LLVM, and loads that code.

A job's process imports only `jit`, `signature` and `loader`, none of which imports Numba. The other modules run in
the compiler process, whose entry point is `__main__`.
"""
