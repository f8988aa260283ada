"""The errors that a request may meet, and how each is told."""

from redis import RedisError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from agentd.errors import UserError, explain
from agentd.loop.intake import TooLong
from agentd.service.app import App
from agentd.service.status import redis_fault

EXPECTED = HTTPException, UserError, RedisError, OSError, ClientDisconnect


def refusal(path: str, status: int, text: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """OpenAI's clients look for the cause in `error.message`."""
    return JSONResponse({"error": {"message": text} if path.startswith("/v1/") else text}, status, headers)


def failure(app: App, error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            status, text = error.status_code, error.detail
        case RedisError():
            status, text = 503, f"{redis_fault(app, error)} Nothing was stored."
        case OSError():
            status, text = 507, explain(error)
        case _:
            status, text = 413 if isinstance(error, TooLong) else 400, explain(error)
    return status, app.secrets.redact(text)
