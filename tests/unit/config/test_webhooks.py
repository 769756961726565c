"""The keys and secrets of `[webhooks.NAME]`, and when a delivery is tried again."""

import pytest

from tests.support.webhooks import SECRET
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.limits import DAY, SECOND
from turnkeep_server.config.load import load_config
from turnkeep_server.delivery.receiver import Failure
from turnkeep_server.delivery.retries import retry_time
from turnkeep_server.delivery.signing import key_from
from turnkeep_server.delivery.webhooks import receivers_of
from turnkeep_server.store.outbox.rows import Attempt

URL = 'url = "https://crm.example/private"\n'
NAMED = URL + 'secret_env = "S"\n'


@pytest.mark.parametrize(
    ("keys", "secret", "message"),
    [
        (URL, SECRET, "secret_env"),
        (URL + "secret_env = []", SECRET, "secret_env: must name a variable"),
        (URL + f'secret = "{SECRET}"', SECRET, "secrets are named, never written"),
        (URL + f'secret_env = "{SECRET}"', SECRET, "must be the name of an environment variable"),
        ('url = "crm.example/private"\nsecret_env = "S"', SECRET, "url: must be an http"),
        ('url = "https://crm.example:x/private"\nsecret_env = "S"', SECRET, "is malformed"),
        (NAMED + 'events = ["turn.finished"]', SECRET, "must be one of turn_started"),
        (NAMED + "events = []", SECRET, "events: is empty"),
        (NAMED + "owners = []", SECRET, "owners: is empty"),
        (NAMED + "timeout = 0", SECRET, "timeout: must be more than 0"),
        (NAMED, " ", "the variable S is not set"),
        (NAMED, "private!", "is not whsec_ followed by base64"),
        (NAMED, "whsec_private1", "holds 6 bytes, and needs at least 24"),
    ],
)
def test_a_mistake_is_named_and_shows_no_secret(config_file, keys, secret, message):
    with pytest.raises(SetupError, match=message) as caught:
        receivers_of(load_config({}, config_file(f"[webhooks.crm]\n{keys}")), {"S": secret})
    assert "webhooks.crm" in str(caught.value)
    assert "private" not in str(caught.value) and SECRET not in str(caught.value)


def test_a_secret_may_lack_its_prefix_or_padding():
    assert key_from(SECRET) == key_from(SECRET.rstrip("=")) == key_from(SECRET[len("whsec_") :])


@pytest.mark.parametrize(
    ("number", "failure", "now", "chance", "wait"),
    [
        (1, Failure(""), 0, 0, 1),
        (4, Failure(""), 0, 0, 8),
        (4, Failure(""), 0, 1, 6.4),
        (5000, Failure(""), DAY, 0, 3600),
        (1, Failure("", retry_after=90), 0, 1, 90),
        (1, Failure("", retry_after=1e300), 0, 0, 3600),
        (80, Failure(""), 3 * DAY - SECOND, 0, 1),
        (81, Failure(""), 3 * DAY, 0, None),
        (1, Failure("", is_final=True), 0, 0, None),
    ],
)
def test_retries_back_off_for_three_days(config_file, number, failure, now, chance, wait):
    retry_for = load_config({}, config_file(f"[webhooks.crm]\n{NAMED}")).webhooks["crm"].retry_for
    time = retry_time(Attempt("", number, "", 1, 0, 0, ""), failure, retry_for, now, chance)
    assert time == (wait and now + wait * SECOND)
