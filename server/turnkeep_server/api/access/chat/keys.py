"""An end user's session keys are stored under a prefix, which sets them apart from all others."""

from urllib.parse import quote


def key_prefix(user_id: str) -> str:
    """It holds no slash, so the user's teams are the user's own too."""
    escaped = "".join(quote(each, safe="") if each in "%:/" else each for each in user_id)
    return f"@user:{escaped}:"
