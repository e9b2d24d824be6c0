"""How tables and recipes word a method's settings. A method itself knows nothing of this."""

from stabletta.methods.base import Method
from stabletta.methods.learned.base import Learned
from stabletta.methods.model_stage.batch_stats import BatchStats
from stabletta.methods.settings import settings_in_effect

# The built-in settings that have words of their own, in the order in which they are named.
_PHRASES = {
    "views": "{}",
    "partner": "partner {}",
    "weights": "w {0[0]:g}–{0[1]:g}",
    "vote": "{} vote",
    "n": "N={}",
    "k": "K={}",
    "early_stop": "early stop",
    "portable": "portable",
    "span": "{}",
    "optimizer": "{}",
    "rate": "rate={}",
    "small_rate": "small_rate={}",
    "rate_scale": "rate ×{:g}",
    "episodic": "episodic",
    "eta": "ETA",
    "guard": "unguarded",
    "mode": "{}",
}
# No result can be read without these, so they are named at their defaults too.
_ALWAYS_NAMED = ("views", "partner", "vote", "n", "k", "mode")
# Batch statistics have no loss, so a mode only says which members use them.
_WHO = {"joint": "both", "large-anchor": "large only", "small-anchor": "small only"}


def setting_words(method: Method, pair: bool = False) -> dict[str, str]:
    """Return the words that tell a method from its variants, by setting."""
    usual, settings = type(method)().settings, settings_in_effect(method, pair)
    changed = {name: f"{name}={value}" for name, value in settings.items() if value != usual[name]}
    # A stranger's `n` need not count views.
    if not type(method).__module__.startswith(f"{__package__}."):
        return changed
    named = [name for name in _PHRASES if name in changed or (name in settings and name in _ALWAYS_NAMED)]
    words = {name: _PHRASES[name].format(settings[name]) for name in named}
    if "mode" in words and isinstance(method, BatchStats):
        words["mode"] = _WHO[method.mode]
    if "k" in words:
        del words["vote"]  # Only one vote has a K.
    return words | {name: text for name, text in changed.items() if name not in _PHRASES}


def as_step(method: Method) -> str:
    """Return what a method does in a recipe, as a sentence without its full stop."""
    if isinstance(method, Learned):
        return method.in_words
    words = setting_words(method)
    if "portable" in words:
        words["portable"] = "every view made from the usual crop"
    sentence = method.summary.partition(". ")[0]
    return f"{sentence} ({', '.join(words.values())})" if words else sentence
