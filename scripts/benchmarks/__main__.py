import os
from pathlib import Path

import click


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(["training", "decoding", "scale"]))
@click.option("-s", "source", default="de", show_default=True)
@click.option("-t", "target", default="en", show_default=True)
@click.option(
    "--size", type=click.Choice(["tiny", "iwslt", "base"]), default="tiny", show_default=True
)
@click.option(
    "--checkpoint",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A trained MGNMT of that size with --share-all-embeddings.  [default: random weights]",
)
@click.option("--threads", default=1, show_default=True)
@click.option("--rounds", default=5, show_default=True, help="Timed turns of each contestant.")
@click.option("--updates", default=8, show_default=True, help="Updates in a turn.")
@click.option("--max-tokens", default=2048, show_default=True)
@click.option("--sentences", default=1000, show_default=True, help="Sentences in a turn.")
def main(
    data: Path,
    parts: tuple[str, ...],
    source: str,
    target: str,
    size: str,
    checkpoint: Path | None,
    threads: int,
    rounds: int,
    updates: int,
    max_tokens: int,
    sentences: int,
) -> None:
    """Run the PARTS (default: training decoding) on DATA, made by examples/prepare.sh."""
    if "scale" in parts and (checkpoint is None or size != "tiny"):
        raise click.UsageError("scale needs the --checkpoint of a mgnmt_tiny model")
    os.environ["OMP_NUM_THREADS"] = str(threads)  # before torch is imported, here or in a child
    from benchmarks import arena, decoding, scale, training
    from benchmarks.setting import Setting

    arena.silence()
    setting = Setting(data, source, target, size, checkpoint, threads, max_tokens)
    for part in parts or ("training", "decoding"):
        if part == "training":
            training.run(setting, rounds, updates)
        elif part == "decoding":
            decoding.run(setting, rounds, sentences)
        else:
            scale.run(setting)


if __name__ == "__main__":
    main()
