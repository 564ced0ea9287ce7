"""Books a flight and a hotel, and charges for them: all of that, or none."""

import json
import os
import sys
from contextlib import ExitStack
from urllib.request import Request, urlopen

from dandelion import Book, state

# Each flight and each hotel has this many places.
PLACES = 2


def charge(booking: dict[str, str]) -> str:
    headers = {"Content-Type": "application/json"}
    request = Request(os.environ["PAYMENTS"], json.dumps(booking).encode(), headers)
    try:
        with urlopen(request) as response:
            return str(json.load(response)["id"])
    except OSError as error:
        sys.exit(f"the payment has failed: {error}")


def handler(customer: str, flight: str, hotel: str) -> dict[str, str]:
    booking = {"customer": customer.strip(), "flight": flight.strip(), "hotel": hotel.strip()}
    with ExitStack() as undo:
        for name in f"flight/{booking['flight']}", f"hotel/{booking['hotel']}":
            taken = state.increment(name, field="taken")
            undo.callback(state.increment, name, -1, field="taken")
            if taken > PLACES:
                sys.exit(f"{name} is sold out")
        booking["charge"] = charge(booking)
        undo.pop_all()
    Book("confirmed").append(booking)
    return booking
