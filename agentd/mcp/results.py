"""What servers send back, free of the SDK's types. All of it is outside text."""

import json
from dataclasses import dataclass
from typing import Any

from agentd.errors import UserError


class ServerError(UserError):
    """A server gave no result. The text may quote it."""


@dataclass(frozen=True)
class ToolInfo:
    server: str
    tool: str
    description: str
    schema: dict[str, Any]
    instructions: str = ""  # the server's own, for all its tools


@dataclass(frozen=True)
class ToolResult:
    text: str
    structured: Any
    error: bool
    media: list[str]  # pictures and PDFs, in base64

    @classmethod
    def parse(cls, result: dict[str, Any]) -> "ToolResult":
        lines, media = [], []
        for block in result["content"]:
            part = block.get("resource", block)
            type, data = part.get("mime_type") or block["type"], part.get("data") or part.get("blob")
            if "text" in part:
                lines.append(part["text"])
            elif block["type"] == "resource_link":
                lines.append(f"[Link: {part['name']} {part['uri']}]")
            elif data and type.startswith(("image/", "application/pdf")):
                media.append(data)
            else:
                lines.append(f"[Content of type {type} was left out.]")
        structured = result["structured_content"]
        if not lines and structured is not None:
            lines.append(json.dumps(structured, ensure_ascii=False))
        return cls("\n".join(lines), structured, bool(result["is_error"]), media)
