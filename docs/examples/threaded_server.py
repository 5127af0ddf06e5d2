"""Workers that share frozen weights and a locked accumulator.

Frozen weights need no lock and a request's own tensors are local, so only the statistics contend.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ndview as nd

FEATURES, HIDDEN, CLASSES = 64, 256, 10


class Classifier:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.hidden, self.output = (
            nd.asarray(rng.standard_normal(shape) / 8, nd.bfloat16).freeze()
            for shape in [(HIDDEN, FEATURES), (CLASSES, HIDDEN)]
        )
        self.rows_served = nd.zeros(()).share()
        self.probability_sums = nd.zeros(CLASSES).share()

    def handle(self, request: np.ndarray) -> list[int]:
        x = nd.asarray(request)
        probabilities = nd.linear(nd.gelu(nd.linear(x, self.hidden)), self.output).softmax()
        sums = probabilities.sum(0)
        # Each += is atomic by itself. The lock keeps the two in step.
        with nd.locked(self.rows_served, self.probability_sums):
            self.rows_served += len(x)
            self.probability_sums += sums
        return probabilities.argmax(1).tolist()

    def mean_probabilities(self) -> nd.SharedView:
        return self.probability_sums / self.rows_served  # one op, so it reads both at one moment


def main() -> None:
    classifier = Classifier()
    requests = np.random.default_rng(1).standard_normal((500, 8, FEATURES), np.float32)
    with ThreadPoolExecutor(8) as workers:
        answers = list(workers.map(classifier.handle, requests))
    print(f"{len(answers)} requests, {classifier.rows_served.item():.0f} rows")
    print(f"mean probabilities sum to {classifier.mean_probabilities().sum().item():.3f}")


if __name__ == "__main__":
    main()
