"""The checks of tests/traces.sh that need NumPy or scikit-learn."""
import csv
import json
import subprocess
import sys

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier


def bits_of(words, positions):
    return words[:, None] >> np.array(positions, np.uint64) & np.uint64(1)


def flipped(words, flips, positions):
    shifted = flips.astype(np.uint64) << np.array(positions, np.uint64)
    return words ^ np.bitwise_or.reduce(shifted, axis=1)


def counter_of(data):
    """The name of the one column that is read and changes, and its values."""
    (index,) = np.flatnonzero(
        (data["read_mask"] & (data["X"] ^ data["Y"])).any(axis=0))
    before, after = data["X"][:, index], data["Y"][:, index]
    changing = int(np.bitwise_or.reduce(before ^ after))
    positions = [bit for bit in range(64) if changing >> bit & 1]
    return str(data["columns"][index]), before, after, positions


def column(data, array, name):
    return data[array][:, data["columns"].tolist().index(name)]


def masks(archive):
    data = np.load(archive)

    def used(array, symbol):
        (name,) = (text for text in data["columns"] if text.startswith(symbol))
        return column(data, array, name) == np.iinfo(np.uint64).max

    every_fourth = np.arange(1999) % 4 == 0
    assert used("read_mask", "total").all()
    assert used("write_mask", "scratch").all()
    assert not used("read_mask", "scratch").any()
    assert (used("read_mask", "seldom") == every_fourth).all()
    assert (used("write_mask", "seldom") == every_fourth).all()


def samples(archive, text, steps):
    data = np.load(archive)
    name, before, after, _ = counter_of(data)
    assert data["X"].dtype == np.uint64 and len(before) > 1000
    assert (after - before == data["period"]).all()
    assert (data["X"][1:] == data["Y"][:-1]).all()
    assert not ((data["X"] ^ data["Y"]) & ~data["write_mask"]).any()
    assert (np.diff(data["instruction"]) == data["instructions"][:-1]).all()
    packed = np.packbits(data["Y_bits"], axis=1, bitorder="little")
    assert (packed.view("<u8") == data["Y"]).all()
    with open(text, newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["Y:" + name]) for row in rows] == after.tolist()
    data = np.load(steps)
    assert data["X"].shape[1] == 4 and (data["instructions"] == 1).all()
    assert (data["X"][1:] == data["Y"][:-1]).all()


def trees(training, predicted):
    name, before, after, positions = counter_of(np.load(training))
    data = np.load(predicted)
    new = column(data, "X", name)
    flips = [DecisionTreeClassifier(random_state=0)
             .fit(bits_of(before, positions), answers)
             .predict(bits_of(new, positions))
             for answers in bits_of(before ^ after, positions).T]
    expected = flipped(new, np.array(flips).T, positions)
    assert (expected == column(data, "predicted", name)).all()


def network(ascvm, trace):
    export = [ascvm, "trace", "export", trace, "-o", "network.npz"]
    subprocess.run(export, check=True)
    data = dict(np.load("network.npz"))
    name, before, after, positions = counter_of(data)
    inputs = bits_of(before, positions)
    fitted = MLPClassifier((40, 20), max_iter=10, random_state=0)
    fitted.fit(inputs, bits_of(before ^ after, positions))
    word = {"column": name, "learner": "neural", "outputs": positions,
            "inputs": [[name, bit] for bit in positions],
            "layers": [{"weights": weights.tolist(), "biases": biases.tolist()}
                       for weights, biases
                       in zip(fitted.coefs_, fitted.intercepts_)]}
    with open("network.json", "w") as file:
        json.dump({"format": 1, "program_hash": str(data["program_hash"]),
                   "loop": int(data["loop"]), "period": int(data["period"]),
                   "words": [word]}, file)
    subprocess.run(export + ["--model", "network.json"], check=True)
    expected = flipped(before, fitted.predict(inputs), positions)
    assert len(set(expected ^ before)) > 2
    network = np.load("network.npz")
    assert (expected == column(network, "predicted", name)).all()


globals()[sys.argv[1]](*sys.argv[2:])
