"""Call a function on many inputs in local processes, so that a crash costs only the call that caused it."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection


def map_in_processes[Input, Output](
    function: Callable[[Input], Output], inputs: Sequence[Input], workers: int
) -> Generator[tuple[Input, Output | BaseException]]:
    """Yield each input with its output or its error, as the calls finish. Closing the generator ends the workers."""
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    waiting = deque(inputs)
    # A pool breaks as a whole when one of its processes dies, so each worker is a pool of one.
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future, tuple[Input, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _follow_parent, (lifeline,))
                item = waiting.popleft()
                running[pool.submit(function, item)] = (item, pool)
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            finished, pool = running.pop(future)
            error = future.exception()
            if isinstance(error, BrokenProcessPool):
                error = ChildProcessError("its process died: it crashed, was killed or ran out of memory")
            else:
                idle.append(pool)
            yield finished, error or future.result()
    finally:
        for pool in idle:
            pool.shutdown()
        held_end.close()
        for _, pool in running.values():
            pool.shutdown()
        lifeline.close()


def _follow_parent(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit when it lets go of the pipe, which even a killed parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_released() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=exit_when_released, daemon=True).start()
