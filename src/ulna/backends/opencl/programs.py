"""Builds OpenCL programs, and keeps what the driver made of them."""

import warnings
from contextlib import suppress

import numpy as np
import pyopencl as cl

from ulna.backends import cache
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.target import Target


class Program:
    """A built program: from the cache if the driver takes that, and otherwise from its source."""

    def __init__(self, device: Device, target: Target, source: str) -> None:
        # Integer dot products are a feature of OpenCL C 3.0, though the rest needs only 1.2.
        extensions = device.handle.extensions.split()
        newer = "cl_khr_integer_dot_product" in extensions and "OpenCL 3" in device.handle.version
        options = ["-w", f"-cl-std=CL{'3.0' if newer and target.has_byte_dot else '1.2'}"]
        options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * target.has_exact_division
        self._name = cache.key("program", device.identity, options, source)
        with device.working("build the kernels"), warnings.catch_warnings(action="ignore"):
            self.is_new = False
            if parts := cache.load(self._name):
                with suppress(cl.Error):
                    stored = cl.Program(device.context, [device.handle], [parts[0].tobytes()])
                    self._built = stored.build(options)
                    return
            self.is_new, fresh = True, cl.Program(device.context, source)
            # Any question before the build turns pyopencl's own cache off, with a warning.
            fresh.get_info(cl.program_info.NUM_DEVICES)
            self._built = fresh.build(options)

    def kernel(self, name: str) -> cl.Kernel:
        return cl.Kernel(self._built, name)

    def keep(self) -> None:
        """Store the binary. Some drivers finish compiling a kernel only when it first runs."""
        with suppress(cl.Error):
            if binary := self._built.binaries[0]:
                cache.store(self._name, [np.frombuffer(binary, np.uint8)])
