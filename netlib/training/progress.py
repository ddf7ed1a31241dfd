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

    def record_validation(self, score: float, loss: float, accuracy: float) -> bool:
        """Count an epoch. True if its weights are the best so far; the loss breaks a tie."""
        self.epochs += 1
        self.epochs_without_gain = 0 if score > self.best_score else self.epochs_without_gain + 1
        if (score, -loss) <= (self.best_score, -self.best_loss):
            return False
        self.best_epoch, self.best_score = self.epochs, score
        self.best_loss, self.best_accuracy = loss, accuracy
        return True
