import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

from netlib.tasks.single_label import SingleLabel


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(2, 9), st.integers(1, 60), st.integers(0, 1000))
def test_scores_equal_scikit_learn_s(classes, count, seed):
    random = np.random.default_rng(seed)
    logits, labels = random.normal(size=(count, classes)), random.integers(classes, size=count)
    predicted, every = logits.argmax(1), list(range(classes))
    task = SingleLabel(list(map(str, every)))
    ours = task.scores(torch.tensor(logits), labels)
    ours |= task.class_scores(torch.tensor(logits), labels, np.arange(len(labels)))
    assert ours["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert ours["balanced_accuracy"] == pytest.approx(
        reference.balanced_accuracy_score(labels, predicted)
    )
    assert ours["confusion"] == reference.confusion_matrix(labels, predicted, labels=every).tolist()
    expected = reference.precision_recall_fscore_support(
        labels, predicted, labels=every, zero_division=0
    )
    for key, column in zip(("precision", "recall", "f1", "count"), expected, strict=True):
        assert [row[key] for row in ours["per_class"]] == pytest.approx(column.tolist())
    top5 = (
        reference.top_k_accuracy_score(labels, logits, k=5, labels=every) if classes > 5 else None
    )
    assert ours.get("top5_accuracy") == pytest.approx(top5)
    wilson = binomtest(ours["correct"], count).proportion_ci(method="wilson")
    assert ours["interval"] == pytest.approx(tuple(wilson), abs=1e-6)


@pytest.mark.parametrize("distortion", [0.3, 4.0])
def test_calibration_undoes_a_distortion(distortion):
    torch.manual_seed(0)
    honest = 2 * torch.randn(4000, 5)
    labels = torch.multinomial(honest.softmax(1), 1)[:, 0].numpy()
    assert SingleLabel("abcde").temperature(honest * distortion, labels) == pytest.approx(
        distortion, rel=0.06
    )


def test_a_perfect_validation_score_does_not_make_confidence_certain():
    logits, labels = torch.tensor([[1.0, 0.0]] * 18), np.zeros(18, int)
    confidence = (logits / SingleLabel("ab").temperature(logits, labels)).softmax(1)[0, 0]
    assert confidence.item() == pytest.approx(19 / 20, abs=1e-3)
