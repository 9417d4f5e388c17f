import os
import subprocess
import sys
from pathlib import Path

import click

_SCRIPTS = Path(__file__).parent.parent


@click.command()
@click.argument(
    "parts", nargs=-1, type=click.Choice(["training", "decoding", "interfaces", "serving", "scale"])
)
@click.option(
    "--model",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of `mgnmt train` with the default system and vocabulary, and monolingual text."
    "  [default: the demo's, which is trained if need be]",
)
@click.option("--cpu", is_flag=True, help="Use no GPU, even if there is one.")
@click.option("--threads", default=1, show_default=True)
@click.option("--rounds", default=5, show_default=True, help="Timed turns of each contestant.")
@click.option("--updates", type=int, help="Updates in a turn.  [default: 8, or 60 on a GPU]")
@click.option("--sentences", default=1000, show_default=True, help="Sentences in a turn.")
def main(
    parts: tuple[str, ...],
    model: Path | None,
    cpu: bool,
    threads: int,
    rounds: int,
    updates: int | None,
    sentences: int,
) -> None:
    """Time the PARTS (default: training decoding) with a model that the recipe has made.

    `scripts/benchmark quality --help` describes the benchmark of time to quality.
    """
    if model is None:
        model = _SCRIPTS.parent / "build/demo/model"
        if not (model / "model.json").exists():
            subprocess.run([_SCRIPTS / "demo"], stdout=sys.stderr, check=True)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # before torch is imported, here or in a child
    import torch

    from benchmarks import arena, decoding, interfaces, scale, serving, training
    from benchmarks.setting import Setting

    arena.silence()
    on_gpu = torch.cuda.is_available() and not cpu
    setting = Setting(model.resolve(), "cuda" if on_gpu else "cpu", threads)
    print(setting)
    for part in parts or ("training", "decoding"):
        if part == "training":
            training.run(setting, rounds, updates or (60 if on_gpu else 8))
        elif part == "decoding":
            decoding.run(setting, rounds, sentences)
        elif part == "interfaces":
            interfaces.run(setting, sentences)
        elif part == "serving":
            serving.run(setting, rounds, sentences)
        else:
            scale.run(setting)


if __name__ == "__main__":
    main()
