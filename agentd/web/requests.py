"""Reading what a client sent."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from agentd.errors import UserError

M = TypeVar("M", bound=BaseModel)
MAX_BODY_BYTES = 2_000_000


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"The request is larger than {limit / 1e6:g} MB.")
    except ClientDisconnect:
        body.clear()  # the traceback would keep it until the next collection
        raise HTTPException(400, "The connection closed before the end of the request.") from None
    return bytes(body)


async def read_json(request: Request, shape: type[M], limit: int = MAX_BODY_BYTES) -> M:
    body = await read_body(request, limit)
    try:
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as errors:
        error = errors.errors()[0]
        raise UserError(f"Wrong {'.'.join(map(str, error['loc'])) or 'body'}: {error['msg']}.") from None


def number(request: Request, name: str, default: int, most: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 1 <= int(text) <= most):
        raise UserError(f"`{name}` must be a whole number from 1 to {most}.")
    return int(text)
