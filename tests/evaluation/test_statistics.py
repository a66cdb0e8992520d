import numpy as np
import pytest
import scipy.stats

from unperturb.evaluation.statistics import near_chance, paired, roc, wilson


@pytest.mark.parametrize(("right", "n"), [(0, 10), (7, 10), (400, 400), (131, 400)])
def test_wilson_is_scipys(right, n):
    expected = scipy.stats.binomtest(right, n).proportion_ci(method="wilson")
    assert wilson(right / n, n) == pytest.approx([expected.low, expected.high], abs=1e-6)


def test_the_paired_interval_covers_the_true_difference():
    draws = np.random.default_rng(0).random((2000, 60))
    intervals = [paired(u < 0.6, (u > 0.05) & (u < 0.5) | (u > 0.95))[1:] for u in draws]
    assert 0.93 < np.mean([low <= 0.1 <= high for low, high in intervals]) < 0.98


def test_the_area_is_mann_and_whitneys_with_ties():
    rng = np.random.default_rng(0)
    clean, attacked = rng.integers(9, size=50), rng.integers(3, 12, size=30)
    area, curve = roc(clean.tolist(), attacked.tolist())
    assert area == pytest.approx(scipy.stats.mannwhitneyu(attacked, clean).statistic / 1500)
    assert (curve[0], curve[-1]) == ([0, 0], [1, 1])


def test_near_chance():
    assert all(near_chance(*case) for case in [(0, 3, 1000), (14, 100, 10), (12, 20, 2)])
    assert not any(near_chance(*case) for case in [(2, 2, 2), (30, 100, 1000), (70, 100, 2)])
