import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from netlib.training import ridge
from netlib.training.ridge import fit_ridge


def problem(count, width, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    features = random.normal(size=(count, width)) * random.uniform(0.1, 5, width) + 2
    features[:, :3] += 4 * np.eye(3)[labels]
    return features, np.eye(3)[labels]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [6, 50], ids=["tall", "wide"])
def test_left_out_answers_equal_those_of_fitting_without_each_image(width, weighted, monkeypatch):
    count, penalty = 20, 0.1
    monkeypatch.setattr(ridge, "PENALTIES", [penalty])
    features, wanted = problem(count + 5, width)
    importance = np.linspace(1, 4 if weighted else 1, count)
    fitted = fit_ridge(*map(torch.from_numpy, (features, wanted, importance)))

    variance = features[:count].var(0)
    inputs = features / np.sqrt(variance + np.quantile(variance, 0.5, method="lower"))

    def answers(rows):
        weights = (importance / importance.mean())[rows]
        return Ridge(penalty * count).fit(inputs[rows], wanted[rows], weights).predict(inputs)

    rows = np.arange(count)
    expected = [*(answers(np.delete(rows, row))[row] for row in rows), *answers(rows)[count:]]
    np.testing.assert_allclose(fitted.held_out, expected, atol=1e-5)
    as_a_layer = features @ fitted.weight.numpy().T + fitted.bias.numpy()
    np.testing.assert_allclose(as_a_layer, answers(rows), atol=1e-5)


def test_the_penalty_is_the_one_with_the_best_held_out_answers(monkeypatch):
    features, wanted = map(torch.from_numpy, problem(40, 30))

    def error(penalties):
        monkeypatch.setattr(ridge, "PENALTIES", penalties)
        return float((fit_ridge(features, wanted, torch.ones(36)).held_out - wanted).square().sum())

    penalties = ridge.PENALTIES
    errors = [error([penalty]) for penalty in penalties]
    assert error(penalties) == min(errors) < min(errors[0], errors[-1])


def test_features_that_never_vary_give_the_classes_shares():
    wanted = torch.eye(2)[[0, 0, 0, 1, 1]]
    fitted = fit_ridge(torch.ones(5, 8), wanted, torch.ones(4))
    assert not fitted.weight.any() and fitted.bias.tolist() == [0.75, 0.25]
