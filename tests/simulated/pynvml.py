"""Stands in for NVIDIA's driver, the one thing that these tests lack. It gives no device to compute
on: a framework that looks for these cards finds none."""

import os

_CAPABILITIES = os.environ["SIMULATED_CARDS"].split()


class NVMLError(Exception):
    pass


def nvmlInit():
    if not _CAPABILITIES:
        raise NVMLError("Driver Not Loaded")


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion():
    return os.environ.get("SIMULATED_DRIVER", "580.0")


def nvmlDeviceGetCount():
    return len(_CAPABILITIES)


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetUUID(index):
    return f"GPU-simulated-{index}"


def nvmlDeviceGetName(index):
    return f"Simulated {_CAPABILITIES[index]}"


def nvmlDeviceGetCudaComputeCapability(index):
    return tuple(map(int, _CAPABILITIES[index].split(".")))
