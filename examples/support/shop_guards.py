"""The shop's guards, which hold whatever a customer talks the model into."""

import re


def hide_cards(text: str) -> str:
    """Keeps card numbers from the store and the provider."""
    return re.sub(r"\b(?:\d[ -]?){15}\d\b", "[card]", text)


def no_promises(text: str) -> str | None:
    """Replaces a reply that would bind the shop."""
    if re.search(r"\b(I|we) (guarantee|promise)\b", text, re.IGNORECASE):
        return "I cannot promise that, but I will do what I can."
    return None
