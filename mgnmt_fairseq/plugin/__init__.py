"""All that fairseq sees. Importing this registers it."""

from mgnmt_fairseq.plugin import (  # noqa: F401
    checkpoint_guards,
    compat,
    criterion,
    model,
    optimizer,
    schedule,
    task,
)

compat.install()
checkpoint_guards.install()
