"""`memory`: facts that are kept for the session's user, across sessions and agents."""

from typing import Annotated, Literal

from msgspec import Meta

from turnkeep import v1
from turnkeep_server.base import limits, search_terms
from turnkeep_server.core.log import tool_names
from turnkeep_server.core.log.conversation.recalls import listed
from turnkeep_server.tools import results
from turnkeep_server.tools.builtin.tool import BuiltIn, Loan, Memories


class Memory(BuiltIn):
    name = tool_names.MEMORY
    description = (
        "Keeps facts about the user for later conversations. `save` one lasting fact at a time, as "
        "a short sentence that makes sense alone, and no password or other secret. `search` finds "
        "facts that share words with the text, so use the language that they were saved in; with "
        "no text it gives the newest. `forget` deletes one fact, named by its id or its text. When "
        "a fact changes, forget the old one and save the new."
    )

    action: Annotated[
        Literal["save", "search", "forget"], Meta(extra_json_schema={"type": "string"})
    ]
    text: str = ""

    async def run(self, loan: Loan) -> v1.ToolResult:
        return await loan.with_memories(self._run)

    async def _run(self, memories: Memories | None) -> v1.ToolResult:
        if memories is None:
            return results.not_run("this session has no user, so it can keep nothing in memory")
        text = " ".join(self.text.replace("\0", " ").split())
        if self.action == "search":
            found = await memories.search(text, limits.MEMORIES_FOUND)
            return results.returned(listed(found) or "No memory matches.")
        if not text:
            return results.not_run(f"`text` must say what to {self.action}")
        if len(text) > limits.MEMORY_CHARACTERS:
            return results.not_run(
                f"`text` has {len(text):,} characters, and a memory holds "
                f"{limits.MEMORY_CHARACTERS:,}; give one short fact at a time"
            )
        return await (_save if self.action == "save" else _forget)(memories, text)


async def _save(memories: Memories, text: str) -> v1.ToolResult:
    if (saved := await memories.save(text)) is None:
        why = f"this user has {limits.MEMORIES:,} memories, which is the limit; forget one first"
        return results.not_run(why)
    memory_id, is_new = saved
    return results.returned(
        f"{'Saved' if is_new or memories.is_repeat else 'Already saved'} as {memory_id}."
    )


async def _forget(memories: Memories, text: str) -> v1.ToolResult:
    """Deletes at most one memory, and none if it is unclear which is meant."""
    memory = await memories.named(text)
    near = [] if memory else await memories.search(text, limits.MEMORIES_FOUND)
    # Once the first try has deleted its memory, the same words might single out another.
    if not memories.is_repeat:
        words = set(search_terms.words(text))
        with_all = [each for each in near if words <= set(search_terms.terms(each.text))]
        if len(with_all) == 1 and words <= set(search_terms.words(with_all[0].text)):
            memory = with_all[0]
    if memory:
        await memories.delete(memory.memory_id)
        return results.returned(
            f"Forgot this. If part of it should stay, save that part again.\n{listed([memory])}"
        )
    if memories.is_repeat:
        said = "No memory is exactly that. This call may have forgotten it before a restart."
    else:
        said = (
            f"Nothing was forgotten: {'it is unclear which is meant' if near else 'none matches'}."
        )
    if near:
        said += f" To forget one of these, give its id.\n{listed(near)}"
    return results.failed(said)
