"""What adapts, driven by which entropy, and how fast."""

from dataclasses import dataclass

from stabletta.choices import MODES, OPTIMIZERS
from stabletta.errors import require_choice, require_range

# For each mode: whether the large model adapts, and whether the small one does.
_ADAPTS = {
    "joint": (True, True),
    "large-anchor": (True, False),
    "small-anchor": (False, True),
    "indep-large": (True, False),
    "indep-small": (False, True),
    "indep-duo": (True, True),
}
# By optimiser and by whether the model has BatchNorm. docs/adaptation.md says how they were chosen.
# Stored results and states that name no rate mean these, so a change needs a migration.
_DEFAULT_RATES = {("adam", True): 4e-3, ("adam", False): 1e-3, ("sgd", True): 2.5e-4, ("sgd", False): 1e-3}


@dataclass(frozen=True)
class TentSettings:
    mode: str = "joint"
    """For a duo only."""
    optimizer: str = "adam"
    rate: float | None = None
    """The learning rate of the only model, or the large one."""
    small_rate: float | None = None
    rate_scale: float = 1.0
    """Multiplies both rates."""
    steps: int = 1
    """Per batch. With 0 nothing is learned, which is the `batch-stats` control."""
    episodic: bool = False
    eta: bool = False
    guard: bool = True
    frozen_statistics: str = "source"
    """The BatchNorm statistics of a member that does not adapt: `source` or `batch`."""

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, MODES)
        require_choice("optimiser", self.optimizer, OPTIMIZERS)
        require_choice("statistics", self.frozen_statistics, ("source", "batch"))
        require_range("Steps", self.steps, 0, 100)
        for rate in (self.rate, self.small_rate, self.rate_scale):
            if rate is not None:
                require_range("A learning rate", rate, 0, 1e6, whole=False)

    @property
    def own_entropies(self) -> bool:
        return self.mode.startswith("indep")

    def adapts(self, member_count: int) -> tuple[bool, ...]:
        return (True,) if member_count == 1 else _ADAPTS[self.mode]

    def member_rate(self, position: int, has_batch_norm: bool) -> float:
        given = (self.rate, self.small_rate)[position]
        return self.rate_scale * (_DEFAULT_RATES[self.optimizer, has_batch_norm] if given is None else given)

    def control(self) -> "TentSettings":
        """The same BatchNorm statistics without any gradient."""
        adapts = (True, True) if self.frozen_statistics == "batch" else _ADAPTS[self.mode]
        return TentSettings(next(mode for mode in MODES if _ADAPTS[mode] == adapts), steps=0, guard=False)
