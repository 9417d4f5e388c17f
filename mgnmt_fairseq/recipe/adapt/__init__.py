"""`mgnmt adapt`: a run that goes on from an existing model."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

from mgnmt_fairseq.prepare.prepared import Prepared
from mgnmt_fairseq.prepare.sources import Sources
from mgnmt_fairseq.recipe.adapt.base_model import BaseModel
from mgnmt_fairseq.recipe.adapt.finishing import AdaptationFinisher
from mgnmt_fairseq.recipe.adapt.planning import (
    AdaptationArguments,
    AvailableText,
    adaptation_scale,
    adaptation_stages,
    plan_adaptation,
)
from mgnmt_fairseq.recipe.plan.planning import Plan
from mgnmt_fairseq.recipe.plan.sizing import Budget, Scale
from mgnmt_fairseq.recipe.plan.systems import Stage
from mgnmt_fairseq.recipe.run.arguments import TrainArguments
from mgnmt_fairseq.recipe.train import Request, Run


class Adaptation(Run):
    text: Sources
    further_finishing_seconds = 60  # to compare the two models, in the new domain and the old

    def __init__(self, request: Request, base: BaseModel) -> None:
        self.base = base
        super().__init__(request)
        base.refuse_reshaping(self.passed)

    def possible_stages(self) -> Sequence[Stage]:
        return adaptation_stages(self.base, AvailableText.expected(self.text))

    def options(self) -> dict[str, object]:
        return super().options() | self.base.identity()

    def can_reuse(self, data: Prepared, identity: dict[str, object]) -> bool:
        """The same text may have been prepared with the subwords of another model."""
        return False

    def scale(self, data: Prepared, budget: Budget) -> Scale:
        return adaptation_scale(self.base, data, budget)

    def plan(self, data: Prepared, scale: Scale) -> Plan:
        return plan_adaptation(self.base, scale, AvailableText.found(data), self.passed)

    def begin(self, arguments: TrainArguments, data: Prepared) -> TrainArguments:
        self.base.write_starting_weights(self.out)
        # With the model's own seed, every run would begin with the batches that it has seen most.
        seed = zlib.crc32(self.base.identity()["MODEL"].encode(), arguments.seed) // 2
        has_pairs = AvailableText.found(data).has_pairs
        reseeded = vars(replace(arguments, seed=seed))
        return AdaptationArguments(**reseeded, base=self.base, has_pairs=has_pairs)

    def finisher(self, data: Prepared, device: str | None) -> AdaptationFinisher:
        return AdaptationFinisher(self.out, data, device, self.base, "valid" in self.text.parallel)
