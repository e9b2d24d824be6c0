from dataclasses import dataclass

import torch
from torch.nn import functional

from stabletta.core.packing import unpack
from stabletta.methods.learned.base import PerImage
from stabletta.methods.learned.taught import Taught
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs

# A kept answer only just wins, so that its confidence shows the dispute.
_EDGE = 0.02


@register
@dataclass(frozen=True)
class Restraint(PerImage):
    """The earlier stages may overrule the plain answer only with a lead that depends on the plain answer's class.

    A class can lose a right answer only where it is the plain answer, so its lead bounds its loss. A class without
    labels has an infinite lead. Only a picture that is very close to a labelled one may be taken from it.
    """

    name = "restraint"
    summary = "Keeps the plain answer where overruling it would cost a class too much"

    leads: str = ""
    """The lead, in logits, that it takes to overrule each class."""
    wary: bool = False
    """Whether classes without labels may occur. Confidence says nothing of them, so `sure` then needs closeness."""
    examples: str = ""
    """The directions of the labelled pictures' features. They are stored only if a lead is infinite."""
    classes: str = ""
    """Each example's class."""
    close: float = 2.0
    """The least cosine to an example of the new answer's class, to overrule an infinite lead or to be sure."""
    near: float = 2.0
    """The least cosine to be sure of an answer that the plain model gives too."""
    earlier: str = ""
    """The values of a stage `taught`, if that network's answers are kept in place of the plain model's."""

    def standing(self, source: Classifier) -> Classifier:
        """Return the classifier whose answers it keeps."""
        return Taught(self.earlier).applied(source) if self.earlier else source

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("plain answer", "features") if self.examples else ("plain answer",)

    @property
    def in_words(self) -> str:
        summary = self.summary.replace("plain", "earlier recipe's") if self.earlier else self.summary
        return summary + ", and is not sure of a picture that may be of a class without labels" * self.wary

    def correct(self, outputs: Outputs) -> torch.Tensor:
        plain = outputs.extras["plain_answer"][:, None]
        best, answers = outputs.logits.max(1, keepdim=True)
        own, needed = outputs.logits.gather(1, plain), unpack(self.leads, best.device)[plain]
        is_close = self._closeness(outputs, answers[:, 0])[:, None] >= self.close
        is_kept = (answers != plain) & keeps(best - own, needed, is_close)
        return outputs.logits.scatter(1, plain, torch.where(is_kept, best + _EDGE, own))

    def may_be_sure(self, corrected: Outputs) -> torch.Tensor | None:
        if not self.wary:
            return None
        answers = corrected.logits.argmax(1)
        least = torch.where(answers == corrected.extras["plain_answer"], self.near, self.close)
        return self._closeness(corrected, answers) >= least

    def _closeness(self, outputs: Outputs, answers: torch.Tensor) -> torch.Tensor:
        """Return each picture's highest cosine to an example of its answer, or -1 if there is none."""
        if not self.examples:
            return torch.full_like(answers, -1, dtype=torch.float32)
        examples, classes = (unpack(one, answers.device) for one in (self.examples, self.classes))
        cosines = functional.normalize(outputs.features) @ functional.normalize(examples).T
        return cosines.masked_fill(answers[:, None] != classes.long(), -1).amax(1)


def keeps(lead: torch.Tensor, needed: torch.Tensor, is_close: torch.Tensor) -> torch.Tensor:
    """Return whether the plain answer stands against another that has this `lead` over it."""
    return (lead < needed) & ~(is_close & (needed == torch.inf))
