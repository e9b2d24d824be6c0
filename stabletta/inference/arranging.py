"""Decide which of a user's files belong together, and so which chain the photos get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stabletta.core.errors import StablettaError, require_choice, require_range
from stabletta.inference import sources
from stabletta.inference.sources import Report, Source
from stabletta.methods.chain import Chain
from stabletta.video import bursts
from stabletta.video.clips import for_clips

ChainFor = Callable[..., Chain]
"""`choose_chain`, lacking only what is known of the files: `sequence`, `lookahead` and `grouped`."""


@dataclass(frozen=True)
class Arrangement:
    """What the user has said about the files."""

    sort: str = "name"
    sequence: bool = False
    groups: str | None = None
    burst_gap: float | None = None
    lookahead: int | None = None
    wants_segments: bool = False
    wants_frames: bool = False
    """Of animations too."""

    def __post_init__(self) -> None:
        require_choice("sort", self.sort, ("name", "time"))
        if self.groups is not None and self.burst_gap is not None:
            raise StablettaError("--groups and --burst-gap both say what a burst is. Give one.")
        if self.burst_gap is not None:
            require_range("--burst-gap", self.burst_gap, 0, whole=False)

    def clip_chain(self, chain_for: ChainFor) -> Chain:
        return for_clips(chain_for(sequence=True, lookahead=self.lookahead, grouped=self.groups is not None))

    def arrange(self, files: Sequence[Path], chain_for: ChainFor, report: Report) -> tuple[list[Source], Chain]:
        """The sources, and the chain for the photos among them."""
        grouped, timed = self.groups is not None, self.burst_gap is not None
        sequence = self.sequence or grouped or timed or chain_for().needs("order")
        # These two also apply to clips, so beside a clip they say nothing about the photos.
        implied = self.wants_segments or self.lookahead is not None
        found = sources.gather(files, sequence or implied or self.wants_frames, report)
        sequence = sequence or (implied and not any(source.is_clip for source in found))
        waits = not timed and (sequence or chain_for().deferred)
        chain = chain_for(sequence=sequence, lookahead=self.lookahead if waits else None, grouped=grouped)
        if self.burst_gap is not None:
            return bursts.in_timed_bursts(found, self.burst_gap), chain
        found = bursts.in_time_order(found) if self.sort == "time" else found
        if sequence:
            found = sources.as_sequences(found)
        elif chain.deferred:
            found = sources.as_one_set(found)
        return found if self.groups is None else bursts.in_known_groups(found, self.groups), chain
