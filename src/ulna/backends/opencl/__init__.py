"""GpuAcc: generates OpenCL C for the primitives of `ulna.lower`, and runs it through pyopencl."""

from ulna.backends.opencl.backend import GpuAcc

__all__ = ["GpuAcc"]
