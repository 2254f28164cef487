"""Call a function on many inputs on a Ray cluster. Inputs and outputs travel through Ray, not through a disk."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

# Ray repeats a call only when its worker or node is lost, not when it raises.
RETRIES = 3


def map_on_ray[Input, Output](
    function: Callable[[Input], Output], inputs: Sequence[Input], workers: int, address: str, cpus: int, gpus: float
) -> Generator[tuple[Input, Output | BaseException]]:
    """Yield each input with its output or its error, as the calls finish. Closing the generator cancels the rest."""
    try:
        import ray
    except ImportError as error:
        raise ValueError("Running on a cluster needs Ray: install the extra 'ray'.") from error

    with ExitStack() as cleanup:
        if not ray.is_initialized():
            ray.init(address=address, logging_level=logging.WARNING)
            cleanup.callback(ray.shutdown)
        task: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RETRIES)(lambda item: function(item))
        waiting = iter(inputs)
        running: dict[ray.ObjectRef, Input] = {}
        cleanup.callback(lambda: [ray.cancel(reference, force=True) for reference in running])
        while True:
            running.update({task.remote(item): item for item in islice(waiting, workers - len(running))})
            if not running:
                return
            (reference,), _ = ray.wait(list(running))
            outcome: Output | BaseException
            try:
                outcome = ray.get(reference)
            except ray.exceptions.RayTaskError as error:
                outcome = error.cause
            except ray.exceptions.RayError as error:
                outcome = error
            yield running.pop(reference), outcome
