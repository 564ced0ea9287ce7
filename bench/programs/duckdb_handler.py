"""Groups as many generated rows as the request says, on one thread."""

# mypy: disable-error-code="import-not-found, import-untyped"

import duckdb

QUERY = """
    select max(total) from (
        select hash(i) % 100000 as bucket, sum(i) as total from range(?) t(i) group by bucket
    )
"""
CONNECTION = duckdb.connect(config={"threads": 1})


def handler(request: bytes) -> str:
    return str(CONNECTION.execute(QUERY, [int(request)]).fetchall()[0][0])
