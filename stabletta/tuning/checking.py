"""Measure a recipe that a teacher taught on the user's random checks, which had no part in it."""

from dataclasses import replace

import numpy as np

from stabletta.inference.driver import Advance, Driver
from stabletta.inference.pipeline import PLAIN
from stabletta.methods.chain import Chain
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.models.model import Model
from stabletta.tuning.confidence import calibrate, fit_temperature
from stabletta.tuning.earlier import earlier_among
from stabletta.tuning.findings import Findings, Outcomes
from stabletta.tuning.folds import Split
from stabletta.tuning.judging import against_plain, judge
from stabletta.tuning.trials import Trials


def check_recipe(model: Model, trials: Trials, findings: Findings, driver: Driver, advance: Advance) -> Findings:
    """Return the findings with measured figures and a threshold for `sure`. A recipe that loses is given up."""
    checks, recipe = trials.checks, findings.recipe
    if not len(checks):
        advance(1)
        return findings
    chains = [_uncalibrated(recipe.chain), _uncalibrated(recipe.bare_chain), *(one.chain for one in trials.unchanged)]
    own, bare, *unchanged = checks.run(model, driver, chains, advance)
    targets, split, standing = checks.targets.numpy(), Split.whole(trials.check_groups), unchanged[0]
    found, training, passes = judge(own.answers, standing.answers, targets, split), findings.training, own.passes
    has_learned = findings.has_learned and found["gain"] >= 0
    if found["gain"] < 0:
        scores = f"{found['top1']:.1%} against {found['plain_top1']:.1%} without it"
        training = [*training, f"What was learned is left out, as it did worse on your checks: {scores}."]
        own, bare, passes = standing, standing, 1
        found = judge(own.answers, own.answers, targets, split) | {"interval": [0.0, 0.0]}
    earlier = earlier_among(unchanged)
    calibrated, figures, reliability = calibrate(
        own.outputs, checks.plain.outputs.logits, checks.targets, split.groups, trials.goal.max_error
    )
    measured = {**recipe.measured, **against_plain(found, own.answers, checks.plain.answers, earlier, targets, split)}
    measured |= figures | {"bare_top1": round(float((bare.answers == targets).mean()), 4), "passes": round(passes, 2)}
    measured["bare_images"] = len(checks)
    apart = (stage for stage in bare.chain.methods if stage not in (own.chain.model_stage, PLAIN.view_stage))
    folds = Chain((*apart, Calibrated(fit_temperature(bare.outputs.logits, checks.targets)[0])))
    recipe = replace(recipe, chain=Chain((*own.chain.methods, calibrated)), folds=folds, measured=measured)
    changes = Outcomes(checks, own.answers, np.ones(len(checks), bool))
    fixed, broken = changes.cases()
    seen = replace(findings, classes=changes.classes(), fixed=fixed, broken=broken, reliability=reliability)
    return replace(seen, recipe=recipe, training=training, has_learned=has_learned)


def _uncalibrated(chain: Chain) -> Chain:
    """The temperature changes no answer, and the checks are about to fit another."""
    return Chain(tuple(stage for stage in chain.methods if not isinstance(stage, Calibrated)) or PLAIN.methods)
