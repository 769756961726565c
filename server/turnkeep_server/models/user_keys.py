"""Calls a provider that has `api_key_from` with the key of whoever each call is for."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.base import limits
from turnkeep_server.base.errors import NoCredentials
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.gate import Gate
from turnkeep_server.models.hosted import HostedModel, Learnt
from turnkeep_server.models.model import Draft, ModelError, Prompt
from turnkeep_server.models.retry import Health, Retrying

FetchKey = Callable[[ToolContext], Awaitable[object]]  # Raises `NoCredentials`.


class KeyRecords:
    """What the calls with each key have learned, so that one key's troubles hold up no other."""

    def __init__(self) -> None:
        self._kept = OrderedDict[tuple[str, str], tuple[Health, Learnt]]()

    def of(self, model: HostedModel) -> tuple[Health, Learnt]:
        provider = model.provider
        name = (provider.credential_id, model.name)  # A digest, so no key outlives its call.
        record = self._kept.pop(name, None)
        self._kept[name] = record or (Health(provider.address, provider.config), model.learnt)
        if len(self._kept) > limits.REMEMBERED_KEYS:
            self._kept.popitem(last=False)
        return self._kept[name]


@dataclass(frozen=True)
class WithUsersKey:
    _model: HostedModel
    _fetch: FetchKey
    _records: KeyRecords
    _gate: Gate | None

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        assert prompt.context is not None
        try:
            model = self._model.with_key(_checked(await self._fetch(prompt.context)))
        except NoCredentials as problem:
            text = f"{self._model.name} needs the user's credentials: {problem}"
            raise ModelError(v1.ERROR_REASON_PROVIDER_AUTHENTICATION, text) from None
        health, model.learnt = self._records.of(model)
        return await Retrying(model, model.provider.config, health, self._gate).reply(prompt, draft)


def _checked(given: object) -> str:
    key = given.strip() if isinstance(given, str) else ""
    if not (key.isascii() and key.isprintable() and 0 < len(key) <= limits.CREDENTIAL_CHARACTERS):
        raise NoCredentials("api_key_from must return a key, as one line of printable ASCII")
    return key
