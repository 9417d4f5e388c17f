"""All that fairseq sees. Importing this registers it."""

from mgnmt_fairseq.plugin import criterion, model, optimizer, patches, task  # noqa: F401

patches.install()
