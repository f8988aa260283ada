"""What `ctx.fetch` returns."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class HTTPError(OSError):
    def __init__(self, code: int, url: str) -> None:
        super().__init__(f"HTTP {code} from {url}")
        self.code = code


class Response:
    def __init__(self, url: str, status: int, text: str) -> None:
        self.url = url  # after any redirects
        self.status = status
        self.text = text

    def raise_for_status(self) -> Response:
        if self.status >= 400:
            raise HTTPError(self.status, self.url)
        return self

    def json(self) -> Any:
        """An error page that is not JSON raises its status, so that an outage is not taken for a bug."""
        try:
            return json.loads(self.text)
        except ValueError:
            self.raise_for_status()
            raise
