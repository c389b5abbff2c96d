"""Fits a scikit-learn tree to each changing bit, and writes a model file.

Usage: train_trees.py MODEL.json SAMPLES.npz...
"""
import json
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

Words = NDArray[np.uint64]
MOST_BITS = 24  # a word with more changing bits is a sum or a hash


def bits_of(words: Words, positions: list[int]) -> Words:
    return words[:, None] >> np.array(positions, np.uint64) & np.uint64(1)


def fit(column: str, before: Words, after: Words) -> dict[str, Any]:
    """Predicts which bits of a word flip, from the word's own bits."""
    changing = int(np.bitwise_or.reduce(before ^ after))
    positions = [bit for bit in range(64) if changing >> bit & 1]
    if len(positions) > MOST_BITS:
        return {"column": column, "learner": "carried"}
    inputs = bits_of(before, positions)
    trees = []
    for flips in bits_of(before ^ after, positions).T:
        fitted = DecisionTreeClassifier(random_state=0).fit(inputs, flips)
        tree = fitted.tree_
        answers = fitted.classes_[tree.value[:, 0].argmax(axis=1)]
        trees.append({"input": tree.feature.tolist(),
                      "zero": tree.children_left.tolist(),
                      "one": tree.children_right.tolist(),
                      "answer": answers.tolist()})
    return {"column": column, "learner": "tree", "trees": trees,
            "inputs": [[column, bit] for bit in positions],
            "outputs": positions}


def main(model_path: str, sample_paths: list[str]) -> None:
    runs = [dict(np.load(path)) for path in sample_paths]

    def gather(array: str, column: str) -> Words:
        return np.concatenate([run[array][:, run["columns"] == column].ravel()
                               for run in runs])

    words = []
    for column in runs[0]["columns"].tolist():
        before, after = gather("X", column), gather("Y", column)
        # Only what both changes and is read needs predicting.
        if (gather("read_mask", column) & (before ^ after)).any():
            words.append(fit(column, before, after))
    with open(model_path, "w", encoding="utf-8") as file:
        json.dump({"format": 1, "words": words,
                   "program_hash": str(runs[0]["program_hash"]),
                   "loop": int(runs[0]["loop"]),
                   "period": int(runs[0]["period"])}, file)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
