"""Finds OpenCL devices, asks what they can do, and turns their failures into Ulna's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

import pyopencl as cl

from ulna.backends.opencl.target import Target
from ulna.graph import BackendError

#: The kinds of device, from the most preferred.
_KINDS = {
    "GPU": cl.device_type.GPU,
    "accelerator": cl.device_type.ACCELERATOR,
    "CPU": cl.device_type.CPU,
}
BYTE_DOTS = "cl_arm_integer_dot_product_int8", "cl_khr_integer_dot_product"
#: Generated code counts entries in an `int`.
_ADDRESSABLE = 2**31 - 2**16


class Device:
    def __init__(self, number: int, handle: cl.Device) -> None:
        self.number, self.handle = number, handle
        self.name, self.platform = handle.name.strip(), handle.platform.name.strip()
        self.kind = next(kind for kind, bit in _KINDS.items() if handle.type & bit)
        #: All that a built program or a tuned choice depends on.
        self.identity = self.name, handle.platform.version, handle.version, handle.driver_version
        self.extensions = set(handle.extensions.split())
        self.target = _describe(handle, self.extensions, self.kind == "CPU")
        self._process = os.getpid()

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.platform})"

    @cached_property
    def context(self) -> cl.Context:
        return cl.Context([self.handle])

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """A block that calls the driver, in order to do `task`."""
        if os.getpid() != self._process:  # The driver's threads are gone, so it would hang.
            remedy = "start processes with the 'spawn' method"
            raise BackendError("OpenCL cannot be used after a fork", remedy, "GpuAcc")
        try:
            yield
        except cl.Error as error:
            reason = " ".join(str(error).split())[:500]
            raise BackendError(f"{self.name} could not {task}: {reason}") from error


@cache
def devices() -> list[Device]:
    """Every device that can compile OpenCL C. One platform's fault does not hide another's."""
    found: list[Device] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            for handle in platform.get_devices():
                is_known = any(handle.type & bit for bit in _KINDS.values())
                if is_known and handle.available and handle.compiler_available:
                    found.append(Device(len(found), handle))
        except cl.Error:
            continue
    return found


def choose(wanted: int | str | None) -> Device:
    """The best device that has this number or kind, or this text in its name or its platform's."""
    found, text = devices(), "" if wanted is None else str(wanted).strip().lower()
    if not found:
        remedy = "install your GPU's OpenCL driver, or pocl-opencl-icd to run on the CPU"
        raise BackendError("no OpenCL driver offers a device", remedy)

    def matches(device: Device) -> bool:
        if text in (str(other.number) for other in found):
            return text == str(device.number)
        if text in map(str.lower, _KINDS):
            return text == device.kind.lower()
        return text in str(device).lower() and not (text.isdecimal() and len(text) < 3)

    if not (fitting := list(filter(matches, found))):
        listed = ", ".join(f"{device.number} for {device}" for device in found)
        raise BackendError(f"there is no OpenCL device {wanted!r}", f"choose {listed}")
    # A GPU with memory of its own is the faster of two.
    return min(
        fitting, key=lambda one: (list(_KINDS).index(one.kind), one.target.shares_host_memory)
    )


def _describe(handle: cl.Device, extensions: set[str], is_cpu: bool) -> Target:
    floats = handle.single_fp_config
    group = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
    return Target(
        is_cpu=is_cpu,
        lanes=max(
            n for n in (4, 8, 16) if n == 4 or (is_cpu and n <= handle.native_vector_width_float)
        ),
        compute_units=handle.max_compute_units,
        largest_group=1 << group.bit_length() - 1,
        largest_allocation=min(handle.max_mem_alloc_size, _ADDRESSABLE),
        local_bytes=handle.local_mem_size,
        argument_bytes=handle.max_parameter_size,
        alignment=handle.mem_base_addr_align // 8,
        has_local_memory=handle.local_mem_type == cl.device_local_mem_type.LOCAL,
        shares_host_memory=bool(handle.host_unified_memory),
        has_fused_multiply_add=bool(floats & cl.device_fp_config.FMA),
        has_byte_dot=not extensions.isdisjoint(BYTE_DOTS) and not is_cpu,
        has_doubles="cl_khr_fp64" in extensions,
        has_exact_division=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        computes_halves="cl_khr_fp16" in extensions,
    )
