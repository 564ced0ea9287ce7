"""A handler is a plain function, so these need no worker."""

import pytest
from report import handler


def test_products_are_totalled_and_ranked() -> None:
    page = handler("March", b"product,amount\nJam,0.25\nTea,0.10\nTea,0.20\n")
    assert page.index("<td>Tea</td><td>0.30</td>") < page.index("<td>Jam</td>")
    assert "<th>0.55</th>" in page


def test_inputs_are_escaped() -> None:
    page = handler("<b>", b"product,amount\n<i>,1\n")
    assert "<h1>&lt;b&gt;</h1>" in page
    assert "<td>&lt;i&gt;</td>" in page


@pytest.mark.parametrize("row", ["Tea,plenty", "Tea"])
def test_a_bad_row_is_named(row: str) -> None:
    with pytest.raises(ValueError, match="line 2"):
        handler("March", f"product,amount\n{row}\n".encode())
