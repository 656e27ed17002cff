"""Measurements are features, whatever they are called."""

import numpy as np
import pandas as pd
import pytest

from nearlab.tables import read_frame

SCATTERED = np.random.default_rng(0).choice(np.arange(2000, 90_000), 120, replace=False)


def role(name, values):
    return read_frame(pd.DataFrame({name: values, "other": 0.5}), None, 1)[0].columns[0].role


@pytest.mark.parametrize(
    "name", ["reynolds_number", "atomic number", "copyNumber", "NO", "NO2", "tailpipe NO", "húmid"]
)
def test_a_name_that_ends_like_a_number_can_be_a_measurement(name):
    assert role(name, SCATTERED) == "number"


@pytest.mark.parametrize("name", ["Sample code number", "customer_no", "InvoiceNr", "phone number", "No.", "#", "id"])
def test_numbers_of_things_are_identifiers(name):
    assert role(name, SCATTERED) == "identifier"


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("bird number", np.arange(500, 620), "row number"),
        ("No", np.sort(SCATTERED), "row number"),
        ("reynolds_number", np.sort(SCATTERED), "number"),
        ("nhs_number", 4_000_000_000 + SCATTERED * 977, "identifier"),
        ("reynolds_number", SCATTERED * 977, "number"),
        ("NO2", np.sort(SCATTERED), "number"),
        ("week number", np.arange(120) % 52 + 1, "number"),
        ("pipe_id", SCATTERED / 100, "number"),
        ("pipe_id", [f"{value / 100:.2f}" for value in SCATTERED], "number"),
        ("sample number", np.r_[SCATTERED[1:], 0.5], "number"),
        ("pipe_id", [f"{value}" if value % 9 else f"P{value}" for value in SCATTERED], "identifier"),
    ],
)
def test_values_outrank_names(name, values, expected):
    assert role(name, values) == expected
