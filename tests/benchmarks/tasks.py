"""Five kinds of request that people make of a chat model."""

_CODE = """import csv
from collections import defaultdict


def read_orders(path):
    orders = []
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            row["price"] = float(row["price"])
            row["quantity"] = int(row["quantity"])
            orders.append(row)
    return orders


def totals_by_customer(orders):
    totals = defaultdict(float)
    for order in orders:
        totals[order["customer"]] += order["price"] * order["quantity"]
    return dict(totals)


def best_customers(orders, count=3):
    totals = totals_by_customer(orders)
    return sorted(totals, key=totals.get, reverse=True)[:count]
"""

_PROSE = (
    "The town libary will close for repairs on the first of March, and is expected to open again "
    "in the autum. During that time, books can be returned to the box outside the post office, and "
    "no fines will be charged. The roof have leaked for several years, and last winter the water "
    "reached the room where the old maps are kept. Most of them was saved, thanks to the "
    "volunteers who carried them out in the night. A small collection for childern will move to "
    "the school, where it can be used on weekday afternoons. The council apologises for the "
    "inconvenience, and hopes that readers will enjoy the new building, witch will have a lift, "
    "more desks and a quiet room for study."
)

_TEXT = (
    "The island ferry runs all year. From April to September it leaves the mainland at 7:00, 11:30 "
    "and 16:00, and from October to March only at 9:00. The crossing takes fifty minutes. A return "
    "ticket costs 14 euros for an adult and 6 euros for a child, and bicycles travel free. Cars "
    "must be booked at least two days ahead, as there is room for only twelve. Dogs are welcome on "
    "the open deck, but must be kept on a lead. If the wind is stronger than force seven, the "
    "crossing is cancelled, and passengers may choose between a refund and a place on the next "
    "boat. There is no shop on board, but the cafe at the harbour opens an hour before the first "
    "departure."
)

TASKS = {
    "editing code": f"Add type hints to this code, and return all of it.\n\n```python\n{_CODE}```",
    "correcting prose": f"Correct the spelling and grammar, and return the whole text.\n\n{_PROSE}",
    "answering from a text": (
        f"{_TEXT}\n\nFrom this text: when does the ferry leave, what does it cost, what are the "
        "rules for cars and dogs, and what happens in bad weather?"
    ),
    "writing code": "Write a Python class for a queue of bounded size, with push, pop and peek.",
    "chat": "I have just moved to a new city and know nobody. How can I make friends?",
}

EXTRACTION = f"{_PROSE}\n\nGive a title, a long summary and five keywords for this text, as JSON."
SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "summary": {"type": "string"},
        "keywords": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["title", "summary", "keywords"],
    "additionalProperties": False,
}
