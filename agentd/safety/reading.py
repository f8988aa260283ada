"""A script that turns a page or a PDF into text, or searches the web. It answers in JSON and ends."""

import io
import json
import os
import resource
import signal
import sys
from typing import Any

MOST_MEMORY = 1_500_000_000
SECONDS = 60  # in case the daemon is no longer there to end it
RESULTS = 8


class SearchFailed(Exception):
    pass


def html(url: str, charset: str) -> str:
    import trafilatura

    body = sys.stdin.buffer.read()
    page: Any = body.decode(charset, errors="replace") if charset else body
    text = trafilatura.extract(page, url=url, output_format="markdown", include_links=True, include_tables=True)
    return text or trafilatura.html2txt(page) or "(The page has no text. It may need JavaScript.)"


def pdf() -> str:
    import pypdf

    pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(sys.stdin.buffer.read())).pages]
    text = "\n\n".join(f"[Page {number}]\n{page}" for number, page in enumerate(pages, 1) if page.strip())
    return text or "(The PDF has no text. It may be a scan: download it and `read` it.)"


def search() -> list[dict[str, Any]]:
    from unittest.mock import patch

    from ddgs import DDGS
    from ddgs.base import BaseSearchEngine
    from ddgs.exceptions import DDGSException

    request, answers = BaseSearchEngine.request, []

    def noting_request(*arguments: Any, **options: Any) -> Any:
        """ddgs turns any status but 200 into None, and then reports that nothing was found."""
        answers.append(answer := request(*arguments, **options))
        return answer

    try:
        with patch.object(BaseSearchEngine, "request", noting_request):
            engines = DDGS(verify=os.environ.get("SSL_CERT_FILE", True))
            return list(engines.text(sys.stdin.read(), max_results=RESULTS))
    except DDGSException as error:
        if None in answers:
            raise SearchFailed("search engines blocked it") from None
        if "No results" not in str(error):
            raise SearchFailed("search engines could not be reached") from None
        return []


def main(task: str, *arguments: str) -> dict[str, Any]:
    try:
        return {"value": globals()[task](*arguments)}
    except SearchFailed as error:
        fix = "Try again later. The owner can set BRAVE_API_KEY or `search.searxng_url`, or check the proxy."
        return {"error": f"The search failed: {error}. {fix}"}
    except Exception as error:
        # Its message could quote the file, and would not count as outside text.
        doing = "The search failed" if task == "search" else "The page cannot be read"
        return {"error": f"{doing} ({type(error).__name__})."}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    signal.alarm(SECONDS)
    print(json.dumps(main(*sys.argv[1:])))
