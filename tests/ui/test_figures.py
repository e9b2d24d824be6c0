from stabletta.reporting.figures import results


def test_sparse_confidence_bins_are_pooled():
    bins = [{"images": 1, "confidence": at / 20, "accuracy": at % 2} for at in range(12)]
    bins.append({"images": 88, "confidence": 0.95, "accuracy": 0.9})
    run = {"method": "plain", "details": {}, "on": "model", "images": 100, "reliability": bins}
    assert list(results.reliability([run])["data"][1]["y"]) == [0.5, 0.9]


def test_the_audit_has_one_bar_for_each_method_and_order():
    run = {"method": "stable", "details": {}, "order": "sorted", "leakage": {"same_label": 1}}
    runs = [run | {"n": n, "vs_plain": {"difference": n / 100, "interval": [0, 1]}} for n in (2, 4)]
    assert list(results.audit_bars(runs)["data"][0]["y"]) == [4]
