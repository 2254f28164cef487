"""Choices that depend on the machine and on the size of the work."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

from sb3_mrlsq.common.networks.images import ByteNatureCNN

# Weights times batch size below which waking a second thread takes longer than the work that it is given.
SMALLEST_PARALLEL_WORK = 2_000_000


def has_large_convolutions(network: nn.Module) -> bool:
    return any(isinstance(module, ByteNatureCNN) for module in network.modules())


def use_bfloat16(precision: str, network: nn.Module, device: th.device) -> bool:
    """``"auto"`` means bfloat16 for the Nature CNN on a CPU that computes in it. Elsewhere, casts cost more than it saves."""
    if precision != "auto":
        return precision == "bfloat16"
    return device.type == "cpu" and has_large_convolutions(network) and bool(th.cpu.get_capabilities().get("avx512_bf16"))


def keep_freed_memory() -> None:
    """
    Stop glibc from returning an update's temporary tensors to the system, to fault them in again at the next update.

    It keeps up to twice the largest block that it has seen freed, counting blocks of up to 32 MiB. No page is touched here.
    """
    th.empty(31 * 2**20, dtype=th.uint8)


@contextmanager
def threads_for(network: nn.Module, batch_size: int) -> Iterator[None]:
    """Run small networks on one thread. The process's own setting returns afterwards."""
    threads = th.get_num_threads()
    work = batch_size * sum(tensor.numel() for tensor in network.parameters())
    if work < SMALLEST_PARALLEL_WORK and not has_large_convolutions(network):
        th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(threads)
