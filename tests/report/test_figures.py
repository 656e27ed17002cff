import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from nearlab.report.figures import short

NAMES = [f"Department of Health and Social Care, {part}" for part in ("NORTH WEST WING", "SOUTH WEST", "MIDLANDS")]


def test_labels_that_begin_alike_stay_apart():
    assert len({short(name) for name in NAMES}) == 3 and max(len(short(name)) for name in NAMES) == 24


@pytest.mark.figures
def test_no_legend_runs_off_its_picture(nearlab):
    labels = np.repeat([name.upper() for name in NAMES], [100, 20, 20])
    pd.DataFrame(np.random.default_rng(0).normal(size=(140, 3))).add_prefix("c").assign(y=labels).to_csv(
        "t.csv", index=False
    )
    nearlab("data.path=t.csv", "data.target=y", "k=3,5", "scaling=none,standard", "out=run")
    nearlab("explain", "model=run", "data.path=t.csv")
    for name in ("run/figures/score_by_k.png", "run/figures/curves.png", "explanation.png"):
        assert (imread(name)[:, [0, 1, -2, -1]] == 1).all(), name
