"""The device, and the precision that it computes in."""

import os
from contextlib import AbstractContextManager

import torch

from lpt_fairseq.errors import LptError

PRECISIONS = ("auto", "fp32", "bf16", "fp16")


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build."
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return "CUDA_VISIBLE_DEVICES is empty. Unset it."
    return (
        f"If `nvidia-smi` shows one, its driver is older than CUDA {torch.version.cuda}. Use an older torch."
    )


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise LptError(f"A GPU was asked for, and torch finds none. {why_no_gpu()} Or set train.device: cpu.")


def in_words(on_gpu: bool, dtype: torch.dtype | None) -> str:
    name = torch.cuda.get_device_name() if on_gpu else "CPU"
    return f"{name}, {str(dtype or torch.float32).removeprefix('torch.')}"


def choose_precision(asked: str, *, on_gpu: bool, amp: bool, half_weights: bool) -> torch.dtype | None:
    """The type to autocast to, or None. `amp` and `half_weights` are fairseq's --amp and --fp16."""
    if asked not in PRECISIONS:
        raise LptError(f"--precision is one of {', '.join(PRECISIONS)}, not {asked!r}.")
    if asked == "fp16" or amp or half_weights:
        if not on_gpu:
            raise LptError(
                "fp16 (--fp16, --amp, --precision fp16) needs a GPU. Use --precision fp32 or bf16."
            )
        if asked in ("fp32", "bf16") or not (amp or half_weights):
            raise LptError(
                f"--precision {asked} doesn't fit common.amp={amp} and common.fp16={half_weights}."
            )
        return None if half_weights else torch.float16
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if asked == "bf16" or (asked == "auto" and has_bf16) else None


def autocast(dtype: torch.dtype | None, on_gpu: bool) -> AbstractContextManager:
    return torch.autocast("cuda" if on_gpu else "cpu", dtype, enabled=dtype is not None)
