"""Draws the CSV files that reproduce.sh wrote. Usage: plot.py FOLDER"""
import csv
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Row = dict[str, str]
MARKERS = "osD^vP"


def read(folder: Path, name: str) -> list[Row]:
    with open(folder / f"{name}.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def groups(rows: list[Row], key: str) -> dict[str, list[Row]]:
    return {row[key]: [other for other in rows if other[key] == row[key]]
            for row in rows}


def values(rows: list[Row], column: str) -> list[float]:
    return [float(row[column] or "nan") for row in rows]


def words(column: str) -> str:
    return column.replace("_", " ").capitalize()


def lines(rows: list[Row], x: str, y: str, dashed: str = "") -> Any:
    """A line for each value of the first column."""
    axes = Figure(layout="constrained").subplots()
    by_name = groups(rows, next(iter(rows[0])))
    for marker, (name, group) in zip(MARKERS, by_name.items()):
        line, = axes.plot(values(group, x), values(group, y), marker=marker,
                          label=name)
        if dashed:
            axes.plot(values(group, x), values(group, dashed), "--",
                      color=line.get_color())
    axes.set(xlabel=words(x), ylabel=words(y))
    axes.legend(title=f"Dashed: {words(dashed).lower()}" if dashed else None)
    return axes


def bars(rows: list[Row], label: str, columns: list[str]) -> Any:
    axes = Figure(figsize=(6.4, 1.5 + len(rows) / 4),
                  layout="constrained").subplots()
    height = 0.8 / len(columns)
    for index, column in enumerate(columns):
        axes.barh([place + index * height for place in range(len(rows))],
                  values(rows, column), height, label=words(column))
    axes.set_yticks(range(len(rows)), [label.format(**row) for row in rows])
    axes.invert_yaxis()
    axes.legend()
    return axes


def main(folder: Path) -> None:
    speedup = "simulated_speedup"
    workers = read(folder, "workers")
    plots = {
        "table1": bars(read(folder, "table1"), "{kernel}",
                       ["bits_without_tracking", "bits_with_tracking"]),
        "table2": bars(read(folder, "table2"), "{kernel}",
                       ["measured_efficiency"]),
        "figure3": bars(read(folder, "figure3"), "{kernel}", [speedup]),
        "figure4": lines(workers, "workers", speedup),
        "figure7": lines(workers, "workers", speedup, "simulated_ceiling"),
        "figure8": lines(workers, "workers", "simulated_hit_rate"),
        "figure9": lines(read(folder, "figure9"), "training_runs",
                         "measured_accuracy_of_trees",
                         "measured_accuracy_of_all_learners"),
        "scaling": lines(read(folder, "scaling"), "cores", speedup,
                         "simulated_loop_speedup"),
        "ablation": bars(read(folder, "ablation"), "{kernel}: {variant}",
                         [speedup]),
    }
    plots["table1"].set(xscale="log")
    plots["scaling"].set(xscale="log", yscale="log")
    for name, axes in plots.items():
        axes.figure.savefig(folder / f"{name}.png")
    print(f"drew {len(plots)} plots in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
