"""Fit a logistic regression to CSV files, a batch of columns at a time.

The table is scikit-learn's copy of "Breast Cancer Wisconsin (Diagnostic)" (W. Wolberg, W. Street
and O. Mangasarian, UCI Machine Learning Repository). Needs scikit-learn and pyarrow.
"""

import asyncio
import csv
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer

from aiodata.recipes import make_csv_dataset

FILES = ["train-0.csv", "train-1.csv", "train-2.csv", "test.csv"]
EPOCHS, BATCH_SIZE, RATE = 20, 32, 0.1


def write_tables(folder):
    table: Any = load_breast_cancer()
    diagnoses = table.target_names[table.target]
    rows = [[*values, name] for values, name in zip(table.data.tolist(), diagnoses, strict=True)]
    for index, name in enumerate(FILES):
        with open(folder / name, "w", newline="") as file:
            header = [*table.feature_names, "diagnosis"]
            csv.writer(file).writerows([header, *rows[index :: len(FILES)]])


def batches(pattern, **options):
    columns = make_csv_dataset(pattern, BATCH_SIZE, label_name="diagnosis", **options)
    return columns.map(to_matrix)


def to_matrix(features, diagnosis):
    return np.column_stack(list(features.values())), diagnosis == "malignant"


async def mean_and_deviation(dataset):
    def add(sums, batch):
        values = batch[0].astype(np.float64)
        return sums + np.stack([np.ones_like(values), values, values**2]).sum(axis=1)

    count, total, squares = await dataset.reduce(0, add)
    return total / count, np.sqrt(squares / count - (total / count) ** 2)


async def main(folder):
    write_tables(folder)
    train, test = folder / "train-*.csv", folder / "test.csv"
    mean, deviation = await mean_and_deviation(batches(train, num_epochs=1, shuffle=False))

    def standardize(values, malignant):
        return (values - mean) / deviation, malignant

    weights, bias, rows = np.zeros(len(mean)), 0.0, 0
    training = batches(train, num_epochs=EPOCHS, shuffle_seed=0).map(standardize)
    async for values, malignant in training:
        error = 1 / (1 + np.exp(-(values @ weights + bias))) - malignant
        weights -= RATE * values.T @ error / len(error)
        bias -= RATE * error.mean()
        rows += len(error)
    print(f"trained on {rows} rows of {len(weights)} features, in {EPOCHS} epochs")

    right = []
    async for values, malignant in batches(test, num_epochs=1, shuffle=False).map(standardize):
        right.extend((values @ weights + bias > 0) == malignant)
    print(f"held-out accuracy: {np.mean(right):.1%} of {len(right)} rows")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
