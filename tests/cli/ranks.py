"""Runs commands in processes of their own.

They are copies of a process that has only imported the package. A new interpreter would spend eight seconds on that,
and a copy of the test process can hang on what earlier tests left in it.
"""

import faulthandler
import multiprocessing
import os
import socket
import sys

from stabletta.cli import main

SECONDS = 120
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["stabletta.evaluation.evaluate", "stabletta.labelling.label", "timm"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def run(errors, *commands, before=None):
    """Each process first calls `before`, which must be a function of a module."""
    errors.mkdir()
    meeting = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(len(commands))}
    processes = []
    for rank, command in enumerate(commands):
        environment = os.environ | meeting | {"RANK": str(rank)}
        arguments = list(map(str, command)), environment, errors / str(rank), before
        processes.append(CONTEXT.Process(target=_as_rank, args=arguments))
        processes[-1].start()
    for process in processes:
        process.join()
    return [(process.exitcode, (errors / str(rank)).read_text()) for rank, process in enumerate(processes)]


def _as_rank(command, environment, errors, before):
    os.environ.clear()
    os.environ.update(environment)
    sys.stderr = errors.open("w", buffering=1)
    # A process that hangs says where, and ends.
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    # As in a process that a user starts, the data workers are forked.
    multiprocessing.set_start_method(None, force=True)
    if before:
        before()
    main(command)
