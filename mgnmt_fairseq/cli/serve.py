"""`mgnmt serve`."""

import logging
from importlib.util import find_spec
from pathlib import Path

import click

from mgnmt_fairseq.cli import options

logger = logging.getLogger(__name__)


@click.command(
    context_settings={"show_default": True}, epilog=options.example("serve model/ --port 5000")
)
@click.argument("folders", metavar="MODEL...", nargs=-1, required=True, type=options.FOLDER)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=5000, metavar="N", help="0 takes a free one."
)
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="0.0.0.0 lets other machines in."
)
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="A site whose pages may use the server, or that a proxy serves it as; * for any page.",
)
@click.option(
    "--char-limit",
    type=click.IntRange(1),
    default=50_000,
    metavar="N",
    help="The most characters in a request.",
)
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1, 64),
    metavar="N",
    help="Processes that translate.  [default: one a core, up to 4; with a GPU, 1]",
)
@options.memory
@options.encoding
@options.fast
@options.cpu
def serve(
    folders: tuple[Path, ...],
    port: int,
    host: str,
    origins: tuple[str, ...],
    char_limit: int,
    worker_count: int | None,
    memory: tuple[Path, ...],
    encoding: str | None,
    fast: bool,
    device: str | None,
) -> None:
    """Serve LibreTranslate's API, and a page to translate in."""
    if not all(map(find_spec, ("aiohttp", "py3langid"))):
        raise click.ClickException("serving needs two libraries: pip install aiohttp py3langid")
    if encoding and not memory:
        raise click.UsageError("--encoding is that of a --memory, and none is given")
    from mgnmt_fairseq.inference.memory import read_memories
    from mgnmt_fairseq.server import app
    from mgnmt_fairseq.server.api import Api, Translating
    from mgnmt_fairseq.server.app import Access
    from mgnmt_fairseq.server.languages import Detector, load_identifier
    from mgnmt_fairseq.server.workers import WorkerConfig, started_workers

    access, config = Access(host, origins), WorkerConfig(folders, device, fast, worker_count)
    with app.listen(host, port) as listener, started_workers(config) as (workers, ready):
        memories = read_memories(memory, ready.directions, encoding)
        translating = Translating([each.translate for each in workers], memories, char_limit)
        api = Api(translating, Detector(load_identifier(), ready.words), char_limit)
        directions = ", ".join(" to ".join(direction) for direction in ready.directions)
        logger.info(f"translating {directions}; Ctrl-C stops the server")
        app.run(app.build_app(api, access), listener)
