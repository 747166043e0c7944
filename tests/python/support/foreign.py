"""An array of a library that ropekit has never heard of."""

import ctypes

CPU, CUDA, METAL = 1, 2, 8


class Foreign:
    """Offers a NumPy array through DLPack 0.8 alone, and may claim that it is on another device."""

    def __init__(self, array, device=CPU):
        self._array, self._device = array, device
        self.streams = []

    def __dlpack_device__(self):
        return self._device, 0

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        capsule = self._array.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor's device type follows its data pointer.
        ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = self._device
        return capsule
