"""A pandas handler: adds up a CSV file with the columns `region`, `product`, `units` and `price`."""

# mypy: disable-error-code="import-not-found, import-untyped"

import io

import pandas as pd


def handler(request: bytes) -> str:
    sales = pd.read_csv(io.BytesIO(request))
    sales["revenue"] = sales["units"] * sales["price"]
    return str(sales.groupby("region")["revenue"].sum().round(2).to_json())
