"""Charges each order. A real one would give `delivery.id` to its provider as an idempotency key."""

import sys

from penstock_bus import Client, Delivery, Reject


def charge(delivery: Delivery) -> dict[str, str]:
    order = delivery.json()
    if order["card"] == "card_stolen":
        say(f"order {order['id']}: refused")
        raise Reject("the card is stolen")
    say(f"order {order['id']}: charged {order['cents']} cents")
    return {"payment": f"pay_{order['id']}"}


def say(line: str) -> None:
    """Handlers run in several threads, and `print` writes a line and its end apart."""
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


Client().worker("charge", charge, concurrency=16).run()
