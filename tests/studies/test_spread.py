import numpy as np
import pytest
from scipy import stats

from stabletta.imaging.framing import Batch
from stabletta.methods.experts import Experts
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.passes import Passes
from stabletta.studies.spread import measure_spread


def test_both_analyses_equal_plain_loops(tiny_cnn, paint):
    batch, method = Batch.cut([paint("red", n) for n in range(5)], [tiny_cnn.framing]), Stable(n=16)
    found = measure_spread(tiny_cnn, {"stable": method}, [batch])["stable"]
    experts = Experts(tiny_cnn, Passes(batch), method.drawn)
    logits, views = (
        experts.outputs(range(16)).logits.numpy(),
        experts.render(range(16))[:].unflatten(0, (16, 5)).numpy(),
    )
    p = np.array([stats.jarque_bera(logits[:, image, index]).pvalue for image, index in np.ndindex(5, 6)])
    assert found["normality"]["ecdf"] == pytest.approx([(p < level).mean() for level in found["normality"]["p"]])
    assert (found["normality"]["tests"], found["normality"]["rejected"]) == (30, (p < 0.05).mean())
    for name, values in (("inputs", views), ("logits", logits)):
        pairs = [values[view, image] - values[view + 1, image] for view in (0, 2, 4, 6) for image in range(5)]
        assert found["holder"][name] == pytest.approx([np.sqrt((pair**2).mean()) for pair in pairs], abs=1e-5)
