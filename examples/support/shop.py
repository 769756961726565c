"""The shop's tools. A dictionary stands in for its database."""

from dataclasses import dataclass

from turnkeep.context import ToolContext, ToolError


@dataclass
class Order:
    customer: str
    item: str
    cents: int
    days_since_delivery: int
    refunded: bool = False


ORDERS = {7: Order("ann", "kettle", 3900, 12), 8: Order("bob", "toaster", 5400, 45)}


def find_order(number: int, call: ToolContext) -> Order:
    """Looks up one of the customer's orders.

    Args:
        number: The number on the receipt.
    """
    # The request says who is asking, so the model cannot be talked into another's orders.
    order = ORDERS.get(number)
    if order is None or order.customer != call.user_id:
        raise ToolError(f"This customer has no order {number}.")
    return order


def refund(number: int, call: ToolContext) -> str:
    """Refunds one of the customer's orders in full.

    Args:
        number: The number on the receipt.
    """
    order = find_order(number, call)
    if order.refunded:
        raise ToolError(f"Order {number} has already been refunded.")
    order.refunded = True
    return f"Refunded ${order.cents / 100:.2f}."


def list_refunds() -> list[Order]:
    """Lists the refunded orders of all customers."""
    return [order for order in ORDERS.values() if order.refunded]
