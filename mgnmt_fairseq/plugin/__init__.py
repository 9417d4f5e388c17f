"""All that fairseq sees. Importing this registers the task, the model and the criterion."""

from mgnmt_fairseq.plugin import compat, criterion, model, task  # noqa: F401

compat.install()
