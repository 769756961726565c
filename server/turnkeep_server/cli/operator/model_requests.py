"""`turnkeep show --request`: what the model was sent for one of its replies."""

import sys
from argparse import Namespace

from turnkeep import v1
from turnkeep.client import CallError
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output.text import Page, harmless_json, print_json


def show_model_request(sessions: Sessions, session: v1.Session, flags: Namespace) -> None:
    found = _find(sessions, session, flags.request)
    if found is None:
        raise SetupError(f"no reply in this session has the id {quoted(flags.request)}")
    if flags.json:
        print_json([found])
    else:
        print(harmless_json(found.body_json))
    if not found.exact:
        Page(sys.stderr).line(f"This may differ from what was sent: {found.inexact_reason}")


def _find(
    sessions: Sessions, session: v1.Session, message_id: str
) -> v1.GetModelRequestResponse | None:
    """A transcript shows its subagents' replies too, so they are searched as well."""
    request = v1.GetModelRequestRequest(session_id=session.session_id, message_id=message_id)
    try:
        return sessions.call(sessions.stub.GetModelRequest, request)
    except CallError as error:
        if error.reason != v1.ERROR_REASON_MESSAGE_NOT_FOUND:
            raise
    children = v1.ListSessionsRequest(parent_session_id=session.session_id)
    found = (_find(sessions, child, message_id) for child in sessions.matching(children, None))
    return next((each for each in found if each is not None), None)
