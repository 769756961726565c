"""The keys of `[webhooks.NAME]`."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.base.errors import quoted
from turnkeep_server.config.decode import BadValue
from turnkeep_server.config.sections import Seconds, Section
from turnkeep_server.core.log.feed import KINDS, Kind


class WebhookConfig(Section, frozen=True):
    url: str
    secret_env: str | list[str]  # Several during a rotation.
    events: tuple[Kind, ...] = KINDS
    owners: tuple[str, ...] | None = None  # Unset: every owner.
    labels: dict[str, str] = {}
    include_content: bool = False
    timeout: Seconds = Seconds(15)
    retry_for: Seconds = Seconds(3 * 86_400)
    max_concurrent: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16


def check_webhooks(webhooks: Mapping[str, WebhookConfig]) -> None:
    if len(webhooks) > limits.WEBHOOKS:
        raise BadValue("webhooks", f"there may be at most {limits.WEBHOOKS}")
    for name, webhook in webhooks.items():
        if not re.fullmatch(r"[\w-]{1,64}", name):
            problem = f"the name {quoted(name)} must be 1 to 64 letters, digits, _ or -"
            raise BadValue("webhooks", problem)
        if not re.fullmatch(r"(?i)https?://[^\s/]\S*", webhook.url):
            problem = "must be an http:// or https:// address, with no spaces"
            raise BadValue(f"webhooks.{name}.url", problem)
        if not webhook.secret_env:
            raise BadValue(f"webhooks.{name}.secret_env", "must name a variable")
        for key in ("events", "owners"):
            if getattr(webhook, key) == ():
                problem = "is empty, so nothing would be sent; for all of them, leave it out"
                raise BadValue(f"webhooks.{name}.{key}", problem)
        if not webhook.timeout:
            raise BadValue(f"webhooks.{name}.timeout", "must be more than 0")
