"""Text from outside, made fit for protobuf, which refuses half a surrogate pair."""


def mended(text: str) -> str:
    """Joins surrogate pairs, and turns stray halves into U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
