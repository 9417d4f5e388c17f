"""report.html: one page, with nothing to fetch, that shows how a model was trained."""

import io
import logging
import random
from collections.abc import Callable, Mapping, Sequence
from importlib import resources

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from mgnmt_fairseq.atomic import replacing
from mgnmt_fairseq.prepare import prepared
from mgnmt_fairseq.recipe.finish.validation import TrialModel, oriented
from mgnmt_fairseq.recipe.run.arguments import words
from mgnmt_fairseq.recipe.run.state import RunState, stage_history
from mgnmt_fairseq.store.model_folder import RUN, Decoding, Settings
from mgnmt_fairseq.store.progress import Event
from mgnmt_fairseq.text.corpora import Pair

logger = logging.getLogger(__name__)

REPORT = "report.html"

# What a model is good for from each chrF on. chrF varies less between languages than BLEU does.
_USES = (
    (55, "the output should serve as drafts for a person to correct"),
    (40, "the output should give the gist, but correcting it may take as long as translating"),
    (0, "the output is not yet fit for use: add pairs or time with `mgnmt adapt`"),
)
_SAMPLES = 8  # of valid; model.json travels with the model, so only this page shows them
_CHARTS: Sequence[tuple[str, Callable[[str], bool]]] = (
    ("Loss terms, bits a subword", lambda key: key.startswith("nll_") and key != "nll_loss"),
    ("Greedy BLEU on valid", lambda key: key.startswith("bleu_")),
    ("KL, nats a sentence", lambda key: key == "kl"),
)


def publish(model: TrialModel, valid: Sequence[Pair], findings: Sequence[str] = ()) -> None:
    """Fit the confidence, tell the user the outcome, and write the report and then model.json.

    The report shows `findings` after any others that run.json has recorded.
    """
    model = model.with_confidence(valid)
    for source, decoding in model.manifest.decoding.items():
        logger.info(f"{model.manifest.direction(source)}: {_describe(decoding)}")
    for sentence in (*_verdict(model), *findings):
        logger.info(sentence)
    with replacing(model.folder / REPORT) as file:
        file.write(_page(model, valid, findings).encode(errors="replace"))
    model.manifest.write(model.folder)


def as_flags(settings: Settings) -> str:
    return " ".join(words(settings))


def _describe(decoding: Decoding) -> str:
    valid = decoding.valid
    scores = f"BLEU {valid['BLEU']:.1f}, chrF {valid['chrF']:.1f}"
    return f"{scores} on {valid['sentences']:,} valid sentences"


def _verdict(model: TrialModel) -> list[str]:
    """Say what the scores mean for someone who wants to use the model."""
    manifest, uses = model.manifest, dict[str, list[str]]()
    for source, decoding in manifest.decoding.items():
        use = next(use for least, use in _USES if (decoding.valid["chrF"] or 0) >= least)
        uses.setdefault(use, []).append(manifest.direction(source))
    return [
        "Both scores run from 0 to 100, and measure how much of a person's translation the model's "
        "has. They hold for text like your valid set, and other subjects will score much lower.",
        *(f"As a rough guide, in {' and '.join(names)} {use}." for use, names in uses.items()),
    ]


def _page(model: TrialModel, valid: Sequence[Pair], findings: Sequence[str]) -> str:
    folder, manifest = model.folder, model.manifest
    state = RunState.reopen(folder) if (folder / RUN).exists() else None
    stages = state.plan.stages if state else []
    history = {stage.name: stage_history(folder, stage.name) for stage in stages}
    charts = {title: _chart(history, wanted) for title, wanted in _CHARTS}
    shown = random.Random(0).sample(valid, min(len(valid), _SAMPLES))
    commands, has_data = folder / prepared.COMMANDS, (folder / prepared.RECORD).exists()

    template = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    return jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        manifest=manifest,
        verdict=_verdict(model),
        minutes=state and state.seconds / 60,
        findings=list(dict.fromkeys([*(state.findings if state else []), *findings])),
        old_domain=state.old_domain if state else {},
        charts={title: chart for title, chart in charts.items() if chart},
        samples={s: model.samples(s, oriented(shown, manifest, s)) for s in manifest.decoding},
        account=prepared.Prepared.read(folder).account if has_data else [],
        commands=commands.read_text("utf-8", "replace") if commands.exists() else "",
        as_flags=as_flags,
    )


def _chart(history: Mapping[str, Sequence[Event]], wanted: Callable[[str], bool]) -> Markup | None:
    """Training as lines and valid as dots, with the stages one after another."""
    keys = sorted(
        {key for events in history.values() for e in events for key in e.values if wanted(key)}
    )
    if not keys:
        return None
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    start = 0.0
    for stage, events in history.items():
        axes.axvline(start, color="0.8", linewidth=0.8)
        axes.annotate(f" {stage}", (start, 1.02), xycoords=("data", "axes fraction"), color="0.4")
        for colour, key in enumerate(keys):
            for kind, style in (("train", "-"), ("valid", "o:")):
                shown = [e.values for e in events if e.kind == kind and key in e.values]
                updates = [start + values["num_updates"] for values in shown]
                axes.plot(updates, [v[key] for v in shown], style, color=f"C{colour}", lw=1, ms=4)
        start += max((event.values["num_updates"] for event in events), default=0)
    if len(keys) > 1:
        for colour, key in enumerate(keys):
            axes.plot([], [], color=f"C{colour}", label=key.partition("_")[2])
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="updates", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)

    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])
