"""Running fairseq's own commands, each in a process that cannot outlive this one."""

import importlib
import logging
import multiprocessing
import os
import shlex
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Windows has no fork server
    from multiprocessing.context import ForkServerContext, SpawnContext

PLUGIN = "--user-dir mgnmt_fairseq --task mirror_translation"

_POLL_SECONDS = 0.5
_LOG_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"


def run(
    command: str,
    ranks: Sequence[Sequence[str]],
    log: Path,
    threads: int = 1,
    while_waiting: Callable[[], None] = lambda: None,
) -> None:
    """Run fairseq-`command` once for each list of arguments, side by side, appending to `log`."""
    context = _context()
    failures, report_failure = context.Pipe(duplex=False)
    processes = [
        context.Process(target=_main, args=(command, arguments, log, threads, report_failure))
        for arguments in ranks
    ]
    try:
        for process in processes:
            process.start()
        while running := [process.sentinel for process in processes if process.is_alive()]:
            wait(running, _POLL_SECONDS)
            while_waiting()
            if any(process.exitcode for process in processes):
                break
        if status := next((process.exitcode for process in processes if process.exitcode), 0):
            reason = failures.recv() if failures.poll() else f"it ended with status {status}"
            raise ChildProcessError(f"fairseq-{command}: {reason}")
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def warm_up() -> None:
    """Begin to import fairseq in the background, so that a later `run` need not wait for it."""
    _context()


def shell_line(command: str, ranks: Sequence[Sequence[str]]) -> str:
    """The shell command that would do what `run` does."""
    lines = [shlex.join([f"fairseq-{command}", *arguments]) for arguments in ranks]
    return lines[0] if len(lines) == 1 else " &\n".join([*lines, "wait"])


def keep_ranks_on_loopback() -> None:
    """gloo would listen on the network. Windows has no fixed name for its loopback interface."""
    if sys.platform != "win32":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def _context() -> "ForkServerContext | SpawnContext":
    """Processes forked from a server that has imported fairseq begin in no time."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.quiet_fairseq"])
    # The server is a `python -c`, which would import any torch.py of the current folder.
    current = Path.cwd()
    os.chdir(Path(os.__file__).parent)
    try:
        importlib.import_module("multiprocessing.forkserver").ensure_running()
    finally:
        os.chdir(current)
    return context


def _main(
    command: str, arguments: Sequence[str], log: Path, threads: int, report_failure: Connection
) -> None:
    import torch

    from mgnmt_fairseq.plugin.patches import accept_user_dir_by_name

    accept_user_dir_by_name()  # from this process's folder, which is not the server's
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # as in a command begun by a shell
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    keep_ranks_on_loopback()
    sys.argv = [f"fairseq-{command}", *arguments]
    try:
        descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        logging.basicConfig(format=_LOG_FORMAT, level=logging.INFO, force=True)
        importlib.import_module(f"fairseq_cli.{command}").cli_main()
        for writer in sys.modules["fairseq.logging.progress_bar"]._tensorboard_writers.values():
            writer.close()  # fairseq leaves it to atexit, which a forked process skips
    except Exception as error:
        report_failure.send((str(error).strip() or repr(error)).splitlines()[0][:1000])
        traceback.print_exc()
        sys.exit(1)


def _exit_with_parent() -> None:
    """An orphan would go on writing to a folder whose lock has been released."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
