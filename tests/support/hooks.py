"""What a test can have done inside the process of a fairseq command, before it starts."""

import os
import resource
import shutil
import signal

import torch


def record_weights(path):
    """Save this rank's weights after each update, where fairseq saves only the first rank's."""
    from mgnmt_fairseq.plugin.task import MirrorTranslationTask

    step = MirrorTranslationTask.optimizer_step

    def step_and_record(task, *args, **kwargs):
        step(task, *args, **kwargs)
        torch.save(task.model.state_dict(), path)

    MirrorTranslationTask.optimizer_step = step_and_record


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def die_while_copying():
    def copy_half(source, destination):
        destination.write(source.read(1000))
        destination.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    shutil.copyfileobj = copy_half


def import_the_plugin():
    import mgnmt_fairseq.plugin  # noqa: F401
