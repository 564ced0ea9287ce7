"""Totals sales by product, as an HTML page."""

import csv
import io
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

# Compiled on import, so once for all calls.
PAGE = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
).get_template("report.html")


def handler(title: str, sales: bytes) -> str:
    """Render `sales`, a CSV with the columns `product` and `amount`."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    rows = csv.DictReader(io.StringIO(sales.decode("utf-8-sig"), newline=""))
    for row in rows:
        try:
            totals[row["product"]] += Decimal(row["amount"])
        except (ArithmeticError, KeyError, TypeError):
            problem = f"line {rows.line_num} of `sales` needs a product and an amount"
            raise ValueError(problem) from None
    ranked = sorted(totals.items(), key=lambda pair: (-pair[1], pair[0]))
    return PAGE.render(title=title, products=ranked, total=sum(totals.values()))
