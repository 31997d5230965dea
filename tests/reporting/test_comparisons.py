"""Which cells are compared, and what a conclusion may say about them."""

import numpy as np

from graphward.reporting.comparisons import CellValues, compute_comparisons, plan_axis_contrasts
from graphward.reporting.conclusions import (
    list_findings,
    summarize_comparisons,
    tabulate_comparisons,
)


def make_cell(values=(0.5, 0.6), **axes):
    return CellValues(axes, {"accuracy": dict(enumerate(map(float, values)))}, example_count=1000)


def format_axes(axes):
    return ", ".join(f"{name} {value}" for name, value in axes if value is not None)


def compare_defenses(cells):
    return compute_comparisons(plan_axis_contrasts(cells, "defense", "accuracy"))


def test_cells_pair_with_the_baseline_that_shares_their_applicable_axes():
    cells = [
        make_cell(attack=attack, defense=defense, noise=noise)
        for attack in ("dba", "cba")
        for defense, noise in (("flame", 0.1), ("flame", 0.2), ("none", None))
    ]

    def list_pairs(*arguments):
        contrasts = plan_axis_contrasts(cells, *arguments)
        return [(cells.index(entry.cell), cells.index(entry.baseline_cell)) for entry in contrasts]

    assert list_pairs("defense", "accuracy") == [(0, 2), (1, 2), (3, 5), (4, 5)]
    assert list_pairs("defense", "accuracy", "flame") == [(2, 0), (2, 1), (5, 3), (5, 4)]
    assert list_pairs("noise", "accuracy") == [(1, 0), (4, 3)]
    assert list_pairs("attack", "rmse") == []


def test_conclusion_names_only_differences_that_survive_the_correction():
    seed_effects, noise = np.array([0.2, 0.4, 0.6, 0.8]), np.array([-1, 1, -1, 1]) * 0.01
    baseline = make_cell(seed_effects, defense="none")
    clear = make_cell(seed_effects - 0.1 + noise, defense="clear")
    marginal = make_cell(seed_effects + 0.02 + noise, defense="marginal")
    (finding,) = list_findings(compare_defenses([baseline, marginal]), format_axes)
    assert finding.startswith("Accuracy is higher with defense marginal than with defense none")

    comparisons = compare_defenses([baseline, marginal, clear])
    assert list_findings(comparisons, format_axes) == [
        "Accuracy is lower with defense clear than with defense none: -0.100 [-0.124, -0.076]."
    ]
    assert summarize_comparisons(comparisons).startswith("Over 4 seeds, 1 of 2 paired comparisons")
    rows, caption = tabulate_comparisons(comparisons, format_axes)
    assert [row[-1].endswith("*") for row in rows[1:]] == [False, True]
    assert "over 4 seeds" in caption and "corrected for 2 comparisons" in caption


def test_equal_cells_give_a_finding_in_at_most_one_sweep_of_twenty():
    rng, trial_count, corrected_count, uncorrected_count = np.random.default_rng(0), 300, 0, 0
    for _ in range(trial_count):
        values = rng.normal(0.5, 0.1, 5) + rng.normal(0, 0.05, (9, 5))
        comparisons = compare_defenses([make_cell(v, defense=i) for i, v in enumerate(values)])
        corrected_count += bool(list_findings(comparisons, format_axes))
        uncorrected_count += any(entry.contrast.compute_difference(1).sign for entry in comparisons)
    # 0.075 is 0.05 plus two standard errors of 300 trials.
    assert corrected_count / trial_count <= 0.075 < 0.2 < uncorrected_count / trial_count


def test_one_shared_seed_settles_nothing_and_does_not_count_in_the_correction():
    baseline, single = make_cell([0, 0, 0], defense="none"), make_cell([1], defense="single")
    comparisons = compare_defenses([baseline, single])
    assert summarize_comparisons(comparisons).startswith("Nothing is settled")
    assert list_findings(comparisons, format_axes) == []
    comparisons = compare_defenses([baseline, single, make_cell([1, 1, 1], defense="full")])
    assert [(c.difference.sign, c.comparison_count) for c in comparisons] == [(0, 1), (1, 1)]
