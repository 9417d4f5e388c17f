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


def train_as_on_a_gpu():
    from mgnmt_fairseq.plugin import task

    task.suits_gpu_trainer = lambda run: True
    task.MirrorTranslationTask.train_step = None  # so that fairseq's own step cannot have run


def run_out_of_device_memory():
    from mgnmt_fairseq.training.elbo import Example

    def loss(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    Example.loss = loss


def forbid_waiting():
    """Make a wait for the GPU an error in an update, but not in its log line or the first few."""
    from mgnmt_fairseq.plugin.gpu_trainer import GpuTrainer

    step, log = GpuTrainer.train_step, GpuTrainer.log_updates

    def strict_step(self, samples):
        torch.cuda.set_sync_debug_mode(
            "error" if self.trainer.get_num_updates() > 60 else "default"
        )
        try:
            return step(self, samples)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def lenient_log(self):
        torch.cuda.set_sync_debug_mode("default")
        log(self)

    GpuTrainer.train_step, GpuTrainer.log_updates = strict_step, lenient_log


def pretend_cards(count):
    from tests.support.pretend_gpu import cards

    os.environ["PRETEND_GPUS"] = str(count)
    cards.install()


def keep_teachers_on_the_card():
    """On two pretend cards, fail if any network that training runs has stayed on the CPU."""
    pretend_cards(2)

    def check(module, _inputs):
        assert all(weight.is_cuda for weight in module.parameters(recurse=False)), module

    torch.nn.modules.module.register_module_forward_pre_hook(check)


def as_under_torchrun(rank, port):
    names = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    os.environ.update(names, WORLD_SIZE="2", RANK=str(rank), LOCAL_RANK="0")
