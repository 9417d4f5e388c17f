"""A task, a model and a criterion from their flags, in this process and without noise."""

import shlex

from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from tests.support.commands import PLUGIN
from tests.support.objectives import training_without_dropout


def build(data, flags):
    command = (
        f"{data} {PLUGIN} -s de -t en --criterion mirror_elbo --encoder-embed-dim 16 --arch {flags}"
    )
    args = options.parse_args_and_arch(options.get_training_parser(), shlex.split(command))
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    model = training_without_dropout(task.build_model(cfg.model))
    criterion = task.build_criterion(cfg.criterion)
    criterion.word_dropout = criterion.free_bits = criterion.anneal_updates = 0
    return task, model, criterion
