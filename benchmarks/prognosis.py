"""The prognosis recipes on the public lung cancer cohort.

python -m benchmarks.prognosis speed     `lasso` with its defaults, beside a plain scikit-learn loop
python -m benchmarks.prognosis honesty   shuffled outcomes must give chance, and a planted one must not
"""

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.measure import measured, parser_for
from pulmonode.training.prognosis.options import Options
from pulmonode.training.prognosis.recipes import RECIPES
from tests.needs import DATA
from tests.training.prognosis.cohorts import (
    death_within_a_year,
    held_out_auc,
    planted,
    sample_for,
    shuffled_aucs,
)

HIGHEST_CHANCE_AUC = 0.55
LOWEST_PLANTED_AUC = 0.8
PLAIN_SPLITS = 20


def plain_loop(values, outcome):
    """One round of 10 folds over 10 penalties, where `lasso` does three rounds over 20."""
    aucs = []
    for train, test in StratifiedShuffleSplit(PLAIN_SPLITS, test_size=0.2, random_state=0).split(
        values, outcome
    ):
        columns = np.flatnonzero(values[train].std(axis=0) > 0)
        correlation = np.abs(np.corrcoef(values[train][:, columns], rowvar=False))
        columns = columns[~(np.triu(correlation, 1) > 0.9).any(axis=0)]
        tuned = LogisticRegressionCV(
            Cs=np.geomspace(0.05, 1, 10),
            l1_ratios=(1,),
            solver="liblinear",
            cv=10,
            scoring="roc_auc",
            use_legacy_attributes=False,
        )
        model = make_pipeline(StandardScaler(), tuned).fit(values[train][:, columns], outcome[train])
        aucs.append(roc_auc_score(outcome[test], model.predict_proba(values[test][:, columns])[:, 1]))
    return np.median(aucs)


def timed(label, splits, work):
    cost, auc = measured(work)
    wall, cpu = cost.seconds, cost.cpu_s
    print(
        f"{label}: {wall / splits:.3f} s a split ({cpu / splits:.3f} s of CPU, {cpu / wall:.1f} cores),"
        f" median AUC {auc:.3f} over {splits} splits"
    )
    return wall / splits


def speed(features, outcome, _):
    sample = sample_for("lasso", features, outcome)
    held_out_auc(sample, "lasso", Options(splits=1))
    ours = timed("lasso", RECIPES["lasso"].splits, lambda: held_out_auc(sample, "lasso", Options()))
    with threadpool_limits(1):
        plain = timed("plain loop", PLAIN_SPLITS, lambda: plain_loop(sample.means, sample.outcome))
    print(f"{plain / ours:.1f} times as fast")
    return ours <= plain


def honesty(features, outcome, arguments):
    options = Options(leave_one_out=True) if arguments.leave_one_out else Options(splits=4)
    passed = True
    for recipe in arguments.recipe or RECIPES:
        for rows in arguments.rows or (1, 20):
            sample = sample_for(recipe, features, outcome, rows)
            aucs = shuffled_aucs(sample, recipe, options, arguments.shuffles)
            sample = sample_for(recipe, *planted(features, outcome), rows)
            found = held_out_auc(sample, recipe, Options(splits=10))
            print(
                f"{recipe}, {rows} rows a patient: mean AUC {aucs.mean():.3f} (SD {aucs.std(ddof=1):.3f})"
                f" over {len(aucs)} shuffles; planted signal {found:.3f}",
                flush=True,
            )
            passed &= aucs.mean() <= HIGHEST_CHANCE_AUC and found >= LOWEST_PLANTED_AUC
    return passed


def main():
    checks = {"speed": speed, "honesty": honesty}
    parser = parser_for(__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--shuffles", type=int, default=50)
    parser.add_argument("--recipe", choices=RECIPES, action="append")
    parser.add_argument("--rows", type=int, action="append", help="a patient; default: 1 and 20")
    parser.add_argument("--leave-one-out", action="store_true", help="in place of four splits a shuffle")
    parser.add_argument("--patients", type=int, help="only the first so many")
    arguments = parser.parse_args()
    features, outcome = death_within_a_year(DATA)
    features, outcome = features[: arguments.patients], outcome[: arguments.patients]
    print(f"{len(outcome)} patients, {outcome.sum()} events, {features.shape[1]} features")
    raise SystemExit(not checks[arguments.check](features, outcome, arguments))


if __name__ == "__main__":
    main()
