"""Devices, the arrays on them, and compiled modules."""

from primscript.backend.driver.export import load_module
from primscript.backend.runtime.device import Device, cpu, device
from primscript.backend.runtime.module import Module
from primscript.backend.runtime.tensor import Tensor, empty, from_dlpack, tensor

__all__ = ["Device", "Module", "Tensor", "cpu", "device", "empty", "from_dlpack", "load_module", "tensor"]
