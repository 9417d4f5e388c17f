"""What a user of stock fairseq has: Moses' tokens, BPE codes, a data-bin and checkpoints."""

import contextlib
import io

from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from tests.support.checkpoints import edited
from tests.support.commands import OPTIMISATION, SMALL, fairseq


def make(folder, corpus, updates):
    """From train.LANG and valid.LANG in `corpus`. en-de.pt is de-en.pt under the other name.

    Trained without -s and -t, as in fairseq's own examples, de-en.pt records no languages.
    """
    folder = folder.resolve()
    folder.mkdir(exist_ok=True)
    tokens = {}
    for language in ("de", "en"):
        tokenize = MosesTokenizer(language).tokenize
        for name in (f"train.{language}", f"valid.{language}"):
            lines = (corpus / name).read_text().splitlines()
            (folder / f"raw.{name}").write_text("".join(f"{line}\n" for line in lines))
            tokens[name] = [tokenize(line, return_str=True) for line in lines]
    with (folder / "codes").open("w") as codes, contextlib.redirect_stderr(io.StringIO()):
        learn_bpe(tokens["train.de"] + tokens["train.en"], codes, 60)
    bpe = BPE(io.StringIO((folder / "codes").read_text()))
    for name, lines in tokens.items():
        (folder / name).write_text("".join(f"{bpe.segment(line)}\n" for line in lines))

    data = folder / "data-bin"
    splits = f"--trainpref {folder}/train --validpref {folder}/valid"
    fairseq("preprocess", "-s de -t en --joined-dictionary", splits, "--destdir", data)
    flags = f"--arch transformer {SMALL} --max-update {updates} --save-dir {folder}"
    fairseq("train", data, OPTIMISATION, flags, "--disable-validation --save-interval 1000")
    (folder / "checkpoint_last.pt").rename(folder / "de-en.pt")
    swapped = {"source_lang": "en", "target_lang": "de"}
    edited(folder / "de-en.pt", folder / "en-de.pt", lambda s: s["cfg"]["task"].update(swapped))
