"""`ctx.llm`. It is a run of its own on the worker, so that the sidecar needs no model's SDK."""

import json
import re
from typing import Any

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import Request, UserEntry
from agentd.llm.models import Models
from agentd.llm.spending import Payer
from agentd.sidecar.models import LlmInput

SYSTEM = "A program sent this prompt and reads your answer. Give only what is asked for."
AS_JSON = "Answer with JSON alone, which fits this JSON Schema:"


def answer(models: Models, ctx: Context, input: LlmInput) -> Any:
    schema = input.schema
    if schema is None:
        return ctx.step("think", _think, models, ctx, input, SYSTEM)

    from jsonschema import SchemaError, ValidationError, validators
    from referencing import Registry

    validator = validators.validator_for(schema)
    try:
        validator.check_schema(schema)
        text = ctx.step("think", _think, models, ctx, input, f"{SYSTEM}\n{AS_JSON}\n{json.dumps(schema)}")
        fenced = re.search(r"(?ms)^```\w*\n(.*)^```", text)
        data = json.loads(fenced[1] if fenced else text)
        # An empty registry, or a `$ref` would be fetched from outside the sandbox.
        validator(schema, registry=Registry()).validate(data)
    except SchemaError as error:
        raise UserError(f"The schema is not a JSON Schema: {error.message}") from None
    except ValidationError as error:
        raise UserError(f"The answer does not fit the schema: {error.message[:300]}") from None
    except ValueError:
        raise UserError(f"The answer is not JSON: {text[:300]}") from None
    return data


def _think(models: Models, ctx: Context, input: LlmInput, system: str) -> str:
    request = Request([system], [UserEntry(text=input.prompt)], max_tokens=16_000)
    payer = Payer(cause="function", function=input.function)
    reply = models.complete(ctx, request, payer, models.small if input.small else None)
    if reply.stop != "end":
        raise UserError("The model refused." if reply.stop == "refusal" else "The answer was cut off.")
    return reply.text.strip()
