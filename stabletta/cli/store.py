from typing import Annotated

from typer import Option

from stabletta.core.text import printable


def store(
    clear: Annotated[bool, Option("--clear", help="Delete all of it, and the preprocessings that were found.")] = False,
) -> None:
    """Show the size of the store, which keeps models' outputs so that no pass is run twice."""
    from stabletta.inference.preprocessing.finding import forget_all
    from stabletta.inference.store import LIMIT_VARIABLE, Store

    kept = Store()
    if clear:
        freed = kept.size
        kept.clear()
        forget_all()
        print(f"Freed {freed / 1e6:,.1f} MB.")
    folder = printable(kept.path.parent)
    print(f"The store is in {folder}, and holds {kept.count():,} entries in {kept.size / 1e6:,.1f} MB.")
    print(f"Its limit is {kept.limit / 1e9:g} GB. {LIMIT_VARIABLE} sets that, and 0 turns the store off.")
