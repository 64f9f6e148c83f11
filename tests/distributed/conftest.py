import pytest
import torch
import torch.distributed as dist

from tests.distributed import jobs

# Ranks are forked from a server that has imported everything, and has run nothing.
CONTEXT = torch.multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.distributed.jobs"])


@pytest.fixture
def ranks():
    """Runs a function of ``jobs.py`` on some ranks, and gives what each returns or raises."""

    def run(size, job, *arguments):
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        pipes = [CONTEXT.Pipe(duplex=False) for _ in range(size)]
        processes = [
            CONTEXT.Process(target=jobs.main, args=(rank, size, store.port, end, job, arguments))
            for rank, (_, end) in enumerate(pipes)
        ]
        try:
            for process, (_, end) in zip(processes, pipes, strict=True):
                process.start()
                end.close()
            return [jobs.receive(pipe) for pipe, _ in pipes]
        finally:
            for process in processes:
                process.kill()
                process.join()

    return run
