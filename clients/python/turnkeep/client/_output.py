"""A typed answer: its schema on the way out, and its value on the way back."""

import json
from typing import Any

from turnkeep import v1
from turnkeep.client._errors import NoOutput
from turnkeep.client._requests import TurnOptions


class OutputType:
    def __init__(self, kind: type[Any]) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter(kind)

    def added_to(self, options: TurnOptions) -> TurnOptions:
        if options.get("output_schema_json"):
            raise ValueError("pass output or output_schema_json, not both")
        return options | {"output_schema_json": json.dumps(self._adapter.json_schema())}

    def read(self, result: v1.AgentResult) -> Any:
        if result.state != v1.AGENT_STATE_COMPLETED:
            state = v1.AgentState.Name(result.state)
            raise NoOutput(f"the turn has no answer: it is {state}", result)
        try:
            return self._adapter.validate_json(result.output_json)
        except ValueError as error:  # A validator of the type's own, which no schema can express.
            raise NoOutput(f"the answer does not fit its type: {error}", result) from error
