"""The operator's commands. Each talks to a running server, over gRPC."""

import keyword
import os
import pwd
import sys
from argparse import Namespace
from contextlib import suppress

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import Client
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator import listings
from turnkeep_server.cli.operator.agents import agents
from turnkeep_server.cli.operator.deliveries import deliveries
from turnkeep_server.cli.operator.export import exported
from turnkeep_server.cli.operator.importing import import_session
from turnkeep_server.cli.operator.memories import erase, memories
from turnkeep_server.cli.operator.model_requests import show_model_request
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.operator.schedules import schedules
from turnkeep_server.cli.operator.transcript import Transcript, describe
from turnkeep_server.cli.operator.usage import report_usage
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.actions import show_request
from turnkeep_server.cli.output.files import save
from turnkeep_server.cli.output.text import Page, fields_of, json_line, one_line, print_json
from turnkeep_server.cli.remote import Remote


def operate(flags: Namespace) -> None:
    remote = Remote.from_flags(flags)
    patience = 60 if flags.operation in ("follow", "retry") else 5
    with (
        remote.explaining_errors(),
        Client(remote.address, token=remote.token, tls=remote.tls, retry_for=patience) as client,
    ):
        name = flags.operation + ("_" if keyword.iskeyword(flags.operation) else "")
        getattr(_Commands(Sessions(client), flags), name)()


class _Commands:
    """A method for each command."""

    def __init__(self, sessions: Sessions, flags: Namespace) -> None:
        self._sessions = sessions
        self._call = sessions.call
        self._stub = sessions.stub
        self._flags = flags
        self._page = Page(sys.stdout)

    def sessions(self) -> None:
        listings.list_sessions(self._sessions, self._flags)

    def turns(self) -> None:
        listings.list_turns(self._sessions, self._flags)

    def usage(self) -> None:
        report_usage(self._sessions, self._flags)

    def retry(self) -> None:
        from turnkeep_server.cli.operator.retrying import (
            retry_turns,
        )  # Its progress bar is slow to import.

        retry_turns(self._sessions, self._flags)

    def show(self) -> None:
        session = self._session()
        if self._flags.request is not None:
            show_model_request(self._sessions, session, self._flags)
        elif self._flags.json:
            print_json([session])
        else:
            self._history(session)

    def follow(self) -> None:
        session, watch = self._session(), self._sessions.client.watch
        follow = not self._flags.until_idle
        if self._flags.json:
            print_json(watch(session.session_id, follow=follow))
            return
        transcript = self._history(session)
        try:
            after = session.last_sequence
            for event in watch(session.session_id, after_sequence=after, follow=follow):
                transcript.show(event)
        finally:
            self._page.end_line()

    def export(self) -> None:
        lines = exported(self._sessions, self._session())
        if self._flags.output:
            save(self._flags.output, map(str.encode, lines))
        else:
            sys.stdout.writelines(lines)

    def import_(self) -> None:
        import_session(self._sessions, self._flags)

    def approvals(self) -> None:
        labels, owner = listings.labels_of(self._flags), self._flags.owner
        request = v1.ListSessionsRequest(
            labels=labels, owner=owner, user_id=self._flags.user, has_pending_approvals=True
        )
        found = [self._session()] if self._flags.session else self._sessions.matching(request, None)
        for session in found:
            for call in session.pending_approvals:
                self._sessions.fill(session.session_id, call)
                self._approval(session, call)

    def approve(self) -> None:
        self._decide(allow=True, arguments_json=self._flags.arguments)

    def deny(self) -> None:
        self._decide(allow=False, arguments_json="")

    def pause(self) -> None:
        request = v1.PauseRequest(session_id=self._session().session_id)
        self._report(self._call(self._stub.Pause, request).session)

    def resume(self) -> None:
        request = v1.ResumeRequest(session_id=self._session().session_id)
        self._report(self._call(self._stub.Resume, request).session)

    def interrupt(self) -> None:
        session_id, flags = self._session().session_id, self._flags
        request = v1.InterruptRequest(
            session_id=session_id, turn_id=flags.turn, reason=flags.reason
        )
        response = self._call(self._stub.Interrupt, request)
        said = "turn interrupted" if response.interrupted else "no such turn to interrupt"
        self._say(response, f"{session_id}: {said}")

    def stop(self) -> None:
        request = v1.StopRequest(session_id=self._session().session_id)
        self._report(self._call(self._stub.Stop, request).session)

    def release(self) -> None:
        request = v1.ReleaseSessionRequest(session_id=self._session().session_id)
        response = self._call(self._stub.ReleaseSession, request)
        if not response.released:
            cause = "it is gone already, or is not this token's to release"
            raise SetupError(f"{request.session_id} was not released: {cause}")
        self._say(response, f"{request.session_id}: released")

    def deliveries(self) -> None:
        deliveries(self._sessions, self._flags)

    def schedules(self) -> None:
        schedules(self._sessions, self._flags)

    def token(self) -> None:
        flags = self._flags
        request = v1.CreateUserTokenRequest(
            user_id=flags.user,
            agent_ids=flags.agent,
            context_json=flags.context,
            client_tools=flags.client_tools,
            ttl=flags.ttl,
        )
        minted = self._call(self._stub.CreateUserToken, request)
        if flags.json:
            print_json([minted])
        else:
            print(minted.token)

    def memories(self) -> None:
        memories(self._sessions, self._flags)

    def erase(self) -> None:
        erase(self._sessions, self._flags)

    def agents(self) -> None:
        agents(self._sessions, self._flags)

    def backends(self) -> None:
        backends = self._call(self._stub.ListBackends, v1.ListBackendsRequest()).backends
        if self._flags.json:
            print_json(backends)
            return
        rows = (
            (
                each.name,
                each.kind,
                "ready" if each.available else "unusable" if each.enabled else "disabled",
                each.version,
                each.sandbox,
                each.detail,
            )
            for each in backends
        )
        self._page.table(("BACKEND", "KIND", "STATE", "VERSION", "SANDBOX", "DETAIL"), rows)

    def _session(self) -> v1.Session:
        return self._sessions.find(self._flags.session)

    def _history(self, session: v1.Session) -> Transcript:
        describe(session, self._page)
        transcript = Transcript(self._sessions, session.session_id, self._page)
        transcript.read(session.last_sequence)
        self._page.end_line()
        return transcript

    def _approval(self, session: v1.Session, call: v1.ToolCall) -> None:
        if self._flags.json:
            place = {
                name: getattr(session, name) for name in ("session_id", "session_key", "owner")
            }
            sys.stdout.write(json_line(place | {"call": fields_of(call)}))
            return
        key = f" in {session.session_key!r}" if session.session_key else ""
        self._page.line(f"{session.session_id} {call.id}", "  ")
        expiry = wording.moment(call.expire_time)
        self._page.line(f"  {call.name} for {session.owner}{key}, expires {expiry}", "  ")
        if call.approval_reason:
            self._page.line(f"  a guard asks: {one_line(call.approval_reason)}", "  ")
        show_request(self._page, call, "  ")

    def _decide(self, *, allow: bool, arguments_json: str) -> None:
        request = v1.ConfirmToolCallRequest(
            session_id=self._session().session_id,
            tool_call_id=self._flags.call,
            allow=allow,
            reason=self._flags.reason,
            actor=self._flags.actor or _login_name(),
            arguments_json=arguments_json,
        )
        self._report(self._call(self._stub.ConfirmToolCall, request).session)

    def _report(self, session: v1.Session) -> None:
        self._say(session, f"{session.session_id}: {wording.session_state(session)}")

    def _say(self, message: Message, words: str) -> None:
        if self._flags.json:
            print_json([message])
        else:
            self._page.line(words)


def _login_name() -> str:
    with suppress(KeyError):  # A container's user may have no name.
        return pwd.getpwuid(os.getuid()).pw_name
    return ""
