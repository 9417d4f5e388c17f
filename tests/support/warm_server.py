"""Imported once by the server that commands are forked from, to spare each a third of its start-up.

The plugin stays unimported, so that every command still finds it by --user-dir.
"""

import gc
import warnings
from functools import cache

import fairseq_cli.train  # noqa: F401
import langcodes  # noqa: F401
import msgspec  # noqa: F401
import regex  # noqa: F401
import sacrebleu  # noqa: F401
import sentencepiece  # noqa: F401
import torch._dynamo  # noqa: F401
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser

# hydra parses some 300 flags for every command, nearly all of them fairseq's defaults.
_parse, _parser = OverridesParser.parse_rule, OverridesParser.create()
_parsed = cache(lambda text, rule: _parse(_parser, text, rule))
OverridesParser.parse_rule = lambda _self, text, rule: _parsed(text, rule)
# hydra also copies its whole store of configurations for every command, and never changes the copy.
ConfigStore.__deepcopy__ = lambda self, _memo: self
with warnings.catch_warnings(record=True):
    convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_generation_parser(), ["."])
    )

gc.set_threshold(50_000)  # A command lives for seconds, and makes few cycles in them.
gc.freeze()  # or each collection would walk, and so copy, all that the server has imported
