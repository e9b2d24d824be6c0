"""Build the manual as a web site with Sphinx: `python docs/build_site.py FOLDER`, which `make docs` runs.

The pages are written to be read in the repository too, so the site's own pages are made here, in a copy.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

import stabletta

DOCS = Path(__file__).parent
ROOT = DOCS.parent
SECTIONS = {
    "Start": ["tutorial", "models", "methods"],
    "Improve a model": ["label", "tune", "export"],
    "Classify": ["predict", "sequences", "duos", "adaptation"],
    "Measure": ["evaluation", "corruptions", "papers", "speed", "results"],
    "The app": ["app", "deploying"],
    "Program": ["library", "python", "extending", "architecture"],
    "Look up": ["reference", "inputs", "store", "glossary", "changelog", "credits"],
}
# The pages that lie outside docs/, by their names on the site.
ELSEWHERE = {"index": "README.md", "changelog": "CHANGELOG.md", "credits": "assets/CREDITS.md"}
SETTINGS = {
    "project": "stabletta",
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"],
    "html_theme": "furo",
    "html_title": "stabletta",
    "html_show_copyright": False,
    "html_show_sourcelink": False,
    "html_theme_options": {
        "light_css_variables": dict.fromkeys(("color-brand-primary", "color-brand-content"), "#6d28d9"),
        "dark_css_variables": dict.fromkeys(("color-brand-primary", "color-brand-content"), "#c4b5fd"),
    },
    "html_static_path": ["site.css"],
    "html_css_files": ["site.css"],
    "myst_heading_anchors": 3,
    # Quotes and dashes in flags must stay as they are typed.
    "smartquotes": False,
    "default_role": "literal",
    "add_module_names": False,
    "autodoc_member_order": "bysource",
    "autodoc_typehints": "none",
    "maximum_signature_line_length": 88,
    "napoleon_use_ivar": True,
    "toc_object_entries_show_parents": "hide",
}


def site_page(file: Path) -> str:
    """Return a page without its front matter, and with its links as they are on the site."""
    text = re.sub(r"\A---\n.*?\n---\n", "", file.read_text(), flags=re.DOTALL)
    text = re.sub(r"\]\((docs|\.\.)/", "](", text)
    for name, other in ELSEWHERE.items():
        text = text.replace(f"]({other}", f"]({name}.md")
    return text


def contents() -> str:
    trees = (f"```{{toctree}}\n:hidden:\n:caption: {title}\n" + "\n".join(pages) for title, pages in SECTIONS.items())
    return "".join(f"\n{tree}\n```\n" for tree in trees)


def python_reference() -> str:
    text = "Python reference\n================\n\nThese are all the public names. :doc:`library` shows how to begin.\n"
    for name in sorted(stabletta.__all__, key=lambda name: (name[0].isupper(), name)):
        is_class = isinstance(getattr(stabletta, name), type)
        text += f"\n.. auto{'class' if is_class else 'function'}:: stabletta.{name}\n" + "   :members:\n" * is_class
    return text


def build(site: Path) -> int:
    """Return Sphinx's exit status. A broken link, or a page that is in no section, is an error."""
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(DOCS, Path(scratch, "pages"))
        pages = {file.stem: file for file in DOCS.glob("*.md")} | {name: ROOT / at for name, at in ELSEWHERE.items()}
        for name, file in pages.items():
            (source / f"{name}.md").write_text(site_page(file) + contents() * (name == "index"))
        (source / "python.rst").write_text(python_reference())
        (source / "conf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in SETTINGS.items()))
        return build_main(["--quiet", "--fail-on-warning", "-d", f"{scratch}/trees", str(source), str(site)])


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1])))
