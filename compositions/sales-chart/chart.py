"""Draws each region's monthly revenue as a bar chart."""

# mypy: disable-error-code="import-not-found, import-untyped"

import io

import pandas as pd
from matplotlib.figure import Figure

COLUMNS = ["date", "region", "amount"]


def handler(csv: bytes) -> bytes:
    sales = pd.read_csv(io.BytesIO(csv), usecols=COLUMNS, dtype={"amount": float})
    sales["month"] = pd.to_datetime(sales["date"], format="ISO8601").dt.strftime("%Y-%m")
    revenue = sales.pivot_table("amount", "month", "region", aggfunc="sum", fill_value=0)

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    revenue.plot.bar(ax=figure.subplots(), title="Revenue by month", xlabel="", rot=0)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
