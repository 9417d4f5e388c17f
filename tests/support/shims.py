"""Stand-ins for fairseq's executables that spare a shell script the seconds of each start-up.

Each writes its arguments to a named pipe, and `commands.run` runs the real command on them.
"""

import os
import threading
from contextlib import contextmanager

from tests.support import commands

_SHIM = """#!/usr/bin/env bash
printf '%s\\0' {command} "$PWD" "$@" > {folder}/request
read -r status < {folder}/reply
cat {folder}/output
exit "$status"
"""


@contextmanager
def fairseq_on_the_path(folder):
    """Yield a value for PATH."""
    folder.mkdir()
    request, reply = folder / "request", folder / "reply"
    os.mkfifo(request)
    os.mkfifo(reply)
    for command in ("preprocess", "train", "generate", "eval-lm", "validate"):
        shim = folder / f"fairseq-{command}"
        shim.write_text(_SHIM.format(command=command, folder=folder))
        shim.chmod(0o755)

    def serve():
        while message := request.read_text():
            command, cwd, *arguments = message.split("\0")[:-1]
            reply.write_text(f"{commands.run(command, arguments, folder / 'output', cwd)}\n")

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    yield f"{folder}{os.pathsep}{os.environ['PATH']}"
    request.write_text("")
    server.join()
