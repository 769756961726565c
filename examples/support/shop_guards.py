"""The shop's guards, which hold whatever a customer talks the model into."""

import re


def hide_cards(text: str) -> str:
    """Keeps card numbers from the store and the provider."""
    return re.sub(r"\b(?:\d[ -]?){15}\d\b", "[card]", text)
