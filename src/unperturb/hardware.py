"""The choice of device and precision."""

import torch

from unperturb.errors import UnperturbError


def pick_device(name: str = "auto") -> torch.device:
    """The device that `name` stands for: with `auto`, an accelerator if there is one."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UnperturbError(
            f"Device '{name}' can't be used here ({str(error).splitlines()[0]}). Try cpu or auto."
        ) from error


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def fast_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """A context for the package's own networks: bfloat16 where the hardware has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bfloat16(device))
