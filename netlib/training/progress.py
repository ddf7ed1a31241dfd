"""How far a run has come: all of its state that is not a tensor."""

from dataclasses import dataclass, field

from netlib.base.run_files import Point


@dataclass
class Progress:
    step: int = 0
    epochs: int = 0  # that have been validated
    seconds: float = 0.0  # spent in earlier attempts and up to the last checkpoint
    peak_memory_gb: float = 0.0
    history: list[Point] = field(default_factory=list)

    # Sums since the last point of the history.
    loss: float = 0.0
    right: float = 0.0
    images: int = 0
    non_finite_points: int = 0  # in a row
    diverged_at: int = 0  # the step, once the loss has left the finite numbers

    best_epoch: int = 0
    best_score: float = -1.0
    best_loss: float = 0.0
    best_accuracy: float = 0.0
    temperature: float = 1.0
    epochs_without_gain: int = 0
    peak_score: float = -1.0  # of any epoch
    start_score: float = -1.0  # before the first step, where that was validated

    def record_start(self, score: float, loss: float, accuracy: float) -> None:
        self.start_score = self.best_score = score
        self.best_loss, self.best_accuracy = loss, accuracy

    def record_validation(
        self, score: float, loss: float, accuracy: float, reach: float | None = None
    ) -> bool:
        """Count an epoch. True if its weights are to be kept.

        Those are the best so far, with the loss to break a tie. Given the `reach` of the score's
        interval, they are the latest that may be as good as any, and are no worse than the start.
        """
        self.epochs += 1
        self.epochs_without_gain = 0 if score > self.peak_score else self.epochs_without_gain + 1
        self.peak_score = max(self.peak_score, score)
        if reach is None:
            kept = (score, -loss) > (self.best_score, -self.best_loss)
        else:
            kept = max(score, reach) >= self.peak_score and score >= self.start_score
        if kept:
            self.best_epoch, self.best_score = self.epochs, score
            self.best_loss, self.best_accuracy = loss, accuracy
        return kept
