"""Fixed views, cut from the whole picture rather than from the model's usual crop."""

from dataclasses import replace

from stabletta.imaging.framing import Framing

_CLASSIC_CROP, _CLOSE_UP = 0.875, 0.75
_ANCHORS = ((0.5, 0.5), (0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))
# Training crops magnify objects, so models do best on inputs a little larger than they were trained on.
_SCALES = ((9 / 7, True), (8 / 7, True), (10 / 7, False))


def ten_crop(usual: Framing) -> list[Framing]:
    """Return the centre and four corners of the classic 256-to-224 resize, and their mirror images."""
    wide = replace(usual, resize=round(max(usual.size) / _CLASSIC_CROP), border=None, recrop=True)
    return [replace(wide, anchor=anchor, flip=flip) for flip in (False, True) for anchor in _ANCHORS]


def scales(usual: Framing, resizable: bool) -> list[Framing]:
    """Return three views to go with the usual one: larger inputs, or other crops if the input size is fixed."""
    if not resizable:
        centre = ten_crop(usual)[0]
        full = replace(centre, resize=max(usual.size))
        return [replace(centre, flip=True), replace(usual, flip=True), centre if full.resize == usual.resize else full]
    larger = [((round(usual.size[0] * zoom), round(usual.size[1] * zoom)), flip) for zoom, flip in _SCALES]
    return [replace(usual, size=size, resize=max(size), flip=flip) for size, flip in larger]


def closer_and_wider(usual: Framing) -> list[Framing]:
    """Return a close-up of the centre, and the whole picture. A model that always sees that gets its centre instead."""
    close_up = replace(usual, resize=round(max(usual.size) / _CLOSE_UP), border=None, recrop=True)
    whole = replace(usual, resize=usual.size, border=None)
    return [close_up, replace(usual, resize=max(usual.size)) if whole == usual else whole]
