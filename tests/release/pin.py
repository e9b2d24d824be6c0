"""Record what a release stores and answers: `python tests/release/pin.py FOLDER`, with that release importable.

FOLDER must hold the tiny models `cnn` and `vit`, and `data` with one folder of pictures for each class.
"""

import inspect
import json
import os
import shutil
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import typer

import stabletta
from stabletta.cli import app, main

MODEL = "--model cnn --device cpu --backend eager"
DUO = f"{MODEL} --small vit --temperatures temperatures.json"
RELEASED = "plain,stable,tta,scales,feature-crop,batch-mean,coherent,batch-stats,tent"
FOLDERS = {
    "default": f"{MODEL} -n 2",
    "modes": f"{MODEL} --method tent --mode all",
    "single": f"{MODEL} --method {RELEASED} -n 3 -k 2 --partner batch,reference --order bursts:4",
    "duo": f"{DUO} --method duo,coherent,batch-mean,tent --fit network --mode small-anchor --members --span causal",
}
HALF_FINISHED = {"half-single": "single", "half-duo": "duo"}
PREDICTIONS = [
    *(
        f"{model} --method {method}" + " -n 5" * (method in ("stable", "tta"))
        for model in (MODEL, DUO)
        for method in RELEASED.split(",")
    ),
    *(f"{MODEL} --method tta -n 3 --views {views}" for views in ("mixup+cutmix", "affine", "erasing")),
    f"{MODEL} --method tta --views ten-crop",
    *(
        f"{MODEL} {option}"
        for option in ("--sequence", "--lookahead 2", "--groups folder", "--state state.safetensors")
    ),
    f"{MODEL} --model vit --method scales",
    f"{DUO} --fit network",
    f"{DUO} --method tent --mode indep-small",
]


def run(command):
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main(command.split())
    return printed.getvalue()


def flags(command=None, path="stabletta"):
    command = command or typer.main.get_command(app)
    found = {path: sorted(flag for one in command.params for flag in (*one.opts, *one.secondary_opts))}
    for name, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{path} {name}")
    return found


def interface():
    """Each public name's arguments, and a class's public attributes."""
    found = {}
    for name in stabletta.__all__:
        value = getattr(stabletta, name)
        if not (inspect.isclass(value) and issubclass(value, BaseException)):
            attributes = [one for one in dir(value) if inspect.isclass(value) and not one.startswith("_")]
            found[name] = {"arguments": list(inspect.signature(value).parameters), "attributes": attributes}
    return found


def answers(options):
    records = map(json.loads, run(f"predict data/red data/teal data/blue --json {options}").splitlines())
    return list(records)[::5]


def pin():
    run(f"calibrate data {MODEL} --small vit --out temperatures.json --fit clean,network --corruption contrast "
        "--severity 2,4 --hidden 4 --workers 0")  # fmt: skip
    run(f"predict data/green data/yellow data/purple {MODEL} --method tent --save-state state.safetensors")
    for name, options in FOLDERS.items():
        run(f"eval data --out folders/{name} --workers 0 {options}")
        Path("folders", name, "report.html").unlink()
        shutil.rmtree(Path("folders", name, "predictions"))
    for name, whole in HALF_FINISHED.items():
        _stop_halfway(name, FOLDERS[whole])
    for file in Path("folders").glob("*/s*.json"):
        file.write_text(json.dumps(json.loads(file.read_text().replace(str(Path.cwd()), "HERE"))) + "\n")
    rows = [json.dumps({"options": options, "records": answers(options)}) for options in PREDICTIONS]
    Path("answers.jsonl").write_text("\n".join(rows) + "\n")
    Path("interface.json").write_text(json.dumps({"flags": flags(), "python": interface()}, indent=1) + "\n")


def _stop_halfway(name, options):
    replace = Path.replace

    def interrupted(scratch, path):
        if "after1" in path.name or path.name == "00001.safetensors":
            raise KeyboardInterrupt
        return replace(scratch, path)

    Path.replace = interrupted
    run(f"eval data --out folders/{name} --workers 0 {options}")
    Path.replace = replace


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    pin()
