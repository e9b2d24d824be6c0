"""The methods that need no memory of earlier batches, each written once for the library, the terminal and the app."""

from dataclasses import dataclass
from typing import Any

import torch

from stabletta import choices
from stabletta.duo.pair import Duo, Model, members
from stabletta.errors import StablettaError, require_choice, require_range
from stabletta.framing import Framing
from stabletta.models.classifier import engines_of
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.passes import Passes
from stabletta.views import crops
from stabletta.views.experts import Views
from stabletta.votes import vote


@dataclass(frozen=True)
class Method:
    """A method with its settings. Settings that play no part in it are None, so equal methods compare equal."""

    name: str
    views: Views | None = None
    n: int | None = None
    k: int | None = None
    vote: str | None = None
    early_stop: bool = False

    @classmethod
    def named(
        cls,
        name: str,
        *,
        n: int = 32,
        k: int = 10,
        views: str | None = None,
        vote: str | None = None,
        partner: str | None = None,
        weights: tuple[float, float] | None = None,
        seed: int = 0,
        early_stop: bool = False,
    ) -> "Method":
        """Check the settings and fill in the method's defaults."""
        require_choice("method", name, choices.METHODS)
        require_range("N", n, 1, choices.MAX_VIEWS)
        require_range("K", k, 1)
        require_range("The seed", seed, 0, 2**63)
        require_choice("vote", rule := vote or ("nss" if name == "stable" else "logit"), choices.VOTES)
        require_choice("view policy", policy := (views or "flip+crop").lower(), choices.POLICIES)
        require_choice("partner", partner or "reference", choices.PARTNERS)
        if weights is not None and not 0 <= weights[0] <= weights[1] <= 1:
            raise StablettaError(f"Mixing weights must be a range within 0 to 1, not {weights[0]} to {weights[1]}.")
        kept = int(k) if rule == "nss" else None
        if name in ("scales", "feature-crop"):
            return cls(name, k=kept, vote=rule)
        if name not in ("stable", "tta"):
            return cls(name)
        if name == "stable":
            policy = "stable"
        if policy == "ten-crop":
            return cls(name, Views(policy), 10, kept, rule)
        if policy not in choices.MIXING_POLICIES:
            partner = "reference"
        partner = partner or ("reference" if policy == "stable" else "neighbour")
        chosen = Views(policy, partner, weights if policy == "stable" else None, int(seed))
        return cls(name, chosen, int(n), kept, rule, early_stop)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that play a part, under the names that `named` takes."""
        settings: dict[str, Any] = {"n": self.n, "k": self.k, "vote": self.vote, "early_stop": self.early_stop}
        if self.views is not None:
            mixes = self.views.policy in choices.MIXING_POLICIES
            settings |= {"views": self.views.policy, "partner": mixes and self.views.partner}
            settings["weights"] = list(self.views.weights or ())
        return {name: value for name, value in settings.items() if value}

    @property
    def mixes_batch_mates(self) -> bool:
        return self.views is not None and self.views.partner != "reference"

    @property
    def images_interact(self) -> bool:
        """Whether an image's result depends on which others share its batch."""
        return self.mixes_batch_mates or self.name in ("batch-mean", "coherent", "batch-stats", "tent")

    def framings(self, model: Model) -> list[Framing]:
        """The cuts that a batch must carry, the large model's usual one first."""
        usual = [member.framing for member in members(model)]
        if self.name == "scales":
            return usual + crops.scales(usual[0], members(model)[0].resizable)
        if self.views is not None and self.views.policy == "ten-crop":
            return usual + crops.ten_crop(usual[0])
        return usual

    def expert_logits(self, model: Model, passes: Passes) -> torch.Tensor:
        """`[views, B, C]`, for the methods that vote."""
        classifier = members(model)[0]
        if self.name == "feature-crop":
            return passes.windows(classifier)
        if self.views is None:
            return passes.framed(classifier, self.framings(classifier))
        if self.views.policy == "ten-crop":
            return passes.framed(classifier, crops.ten_crop(classifier.framing))
        return passes.experts(classifier, self.views, self.n or 1)

    def __call__(self, model: Model, passes: Passes) -> torch.Tensor:
        """Logits `[B, C]`. For `coherent` these are the per-frame logits that it goes on to smooth."""
        classifier = members(model)[0]
        if self.vote is not None:
            if self.early_stop and self.views is not None:
                return passes.settled_vote(classifier, self.views, self.n or 1, self.vote, self.k or 1)
            return vote(self.expert_logits(model, passes), self.vote, self.k or 1)
        if self.name == "duo" and not isinstance(model, Duo):
            raise StablettaError("The duo method needs a second model: pass --small, or use load_duo in Python.")
        if self.name in ("duo", "coherent") and isinstance(model, Duo):
            return model.logits(passes)
        logits = passes.plain(classifier)
        return logits + logits.mean(0) if self.name == "batch-mean" else logits


def engine_name(method: Method, model: Model) -> str:
    """The path that a method's forward passes take. What changes a model's insides stays on PyTorch."""
    reads_features = isinstance(model, Duo) and model.fit == "network" and method.name in ("duo", "coherent")
    if method.name in ("feature-crop", "batch-stats", "tent"):
        return EagerEngine.name
    return engines_of(members(model), reads_features)
