from math import nan

import pandas as pd

from spgd.analysis.ablation import cheapest_near_best


def test_the_cheapest_setting_is_within_one_percent_of_the_best_and_did_not_diverge():
    grid = pd.DataFrame(
        {"test_accuracy": [nan, 0.88, 0.892, 0.9], "evaluations": [1, 2, 3, 4]}, index=list("abcd")
    )
    assert cheapest_near_best(grid) == "c"
    assert cheapest_near_best(grid[:1]) is None
