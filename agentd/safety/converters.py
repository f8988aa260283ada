"""What `convert` runs in a child: `python converters.py NAME MEMORY_MB ARGUMENT…`, from standard input to output.

Each converter takes bytes and returns bytes, and imports its library itself.
"""

import io
import json
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

FAILED = 3  # the exit code that says the output is an error message
TIMEOUT = 60  # in case the daemon is no longer there to end it
MAX_RESULT_BYTES = 10_000_000
MAX_PICTURE_SIDE = 1568  # providers scale larger pictures down anyway
MAX_PNG_BYTES = 3_500_000  # base64 would take more past the providers' 5 MB
SEARCH_RESULTS = 8
CONTROL_QUERY = "weather"
WEB_ENGINES = "brave,duckduckgo,google,mojeek,yahoo,yandex"  # not the encyclopedias, which answer when these refuse
SEARCH_FAILED = (
    "The search failed: search engines {}. Try again later."
    " The owner can set BRAVE_API_KEY or `search.searxng_url`, or check the proxy."
)
NO_TEXT = "(No text: a scan, or blank. `read` shows it, given the file and this `page`.)"
NO_RESULTS = (
    "(Some formulas have no stored result, so their cells are blank here and in previews. A spreadsheet program"
    " calculates them on opening.)"
)
# A cell of type "str" may well have empty text as its result.
FORMULA_WITHOUT_RESULT = re.compile(rb'<c(?: (?![^<>]*t="str")[^<>]*)?><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
ENCRYPTED = "The document needs a password. Ask for a copy without one."
FAILURES = {"picture": "The picture cannot be decoded", "search": "The search failed"}


class ConversionError(Exception):
    """Its message is shown as it is, so it must not quote the file."""


def picture(content: bytes) -> bytes:
    """A PNG or JPEG of a size that every provider takes."""
    from pi_heif import register_heif_opener
    from PIL import Image, ImageFile, ImageOps

    register_heif_opener()
    # As browsers do. Otherwise a wrong checksum on a colour profile loses the whole picture.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    Image.MAX_IMAGE_PIXELS = None  # memory is the limit, and a phone's 200-megapixel JPEG decodes within it
    with Image.open(io.BytesIO(content)) as original:
        format = "JPEG" if original.format in ("JPEG", "MPO", "HEIF") else "PNG"
        original.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE))
        fitted = (ImageOps.exif_transpose(original) or original).convert("RGB" if format == "JPEG" else "RGBA")
    fitted.save(out := io.BytesIO(), format)
    if out.tell() > MAX_PNG_BYTES:
        fitted.convert("RGB").save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def html(content: bytes, url: str, charset: str) -> bytes:
    from agentd.safety import pages

    return pages.page(content.decode(charset, errors="replace") if charset else content, url).encode(errors="replace")


def mail_html(content: bytes) -> bytes:
    """All that a reader sees, with its links. Tables in mail lay it out, so each row becomes a line."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content.decode(), "lxml")
    for element in page.select("head, script, style, template, [hidden]"):
        element.extract()
    for element in page.find_all(style=re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)):
        element.extract()
    for picture in page.find_all("img"):
        picture.replace_with(str(picture.get("alt") or ""))
    for element in page.find_all(["table", "thead", "tbody", "tr", "td", "th"]):
        element.insert_after(" ")
        element.name = "span" if element.name in ("td", "th") else "div"
    text = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False).convert_soup(page)
    return re.sub(r"\n\s*\n", "\n\n", text).encode(errors="replace")


def feed(content: bytes, url: str) -> bytes:
    from agentd.safety import pages

    return pages.feed(content, url).encode(errors="replace")


def document(content: bytes) -> bytes:
    """An office document or an e-book as Markdown. Nothing, if it is another kind of archive."""
    import anydoc

    try:
        text = anydoc.to_markdown_bytes(content)
    except anydoc.UnsupportedError:
        return b""
    except anydoc.EncryptedError:
        raise ConversionError(ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise ConversionError("The document unpacks to more than can be read safely. Ask for a smaller one.") from None
    if _lacks_results(content):
        text += f"\n{NO_RESULTS}"
    return (text if text.strip() else "(The document has no text.)").encode(errors="replace")


def _lacks_results(content: bytes) -> bool:
    """Whether it is a workbook with a formula that nothing has calculated, as when a script wrote it."""
    import zipfile

    # Only a remark depends on this, so a document that was read must not fail here.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            if name.startswith("xl/") and name.endswith(".xml"):
                with archive.open(name) as part:
                    if FORMULA_WITHOUT_RESULT.search(part.read(MAX_RESULT_BYTES)):
                        return True
    return False


def pdf(content: bytes) -> bytes:
    """Every page, under a line with its number."""
    pages = []
    for number, page in enumerate(_open_pdf(content), 1):
        text = "\n".join(page.get_textpage().get_text_bounded().strip().splitlines())
        text = re.sub(r"(?m)^(?=\[Page \d)", " ", text)  # so that it cannot pass for the start of a page
        pages.append(f"[Page {number}]\n{text or NO_TEXT}\n")
        page.close()
    return "\n".join(pages).encode(errors="replace")


def pdf_length(content: bytes) -> bytes:
    return str(len(_open_pdf(content))).encode()


def pdf_picture(content: bytes, number: str) -> bytes:
    page = _open_pdf(content)[int(number) - 1]
    page.render(scale=MAX_PICTURE_SIDE / max(page.get_size())).to_pil().save(out := io.BytesIO(), "JPEG", quality=90)
    return out.getvalue()


def _open_pdf(content: bytes) -> Any:
    import pypdfium2

    try:
        return pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise ConversionError(ENCRYPTED) from None
        raise


def search(query: bytes) -> bytes:
    """Web search results, as JSON."""
    if results := _search(query.decode()):
        return json.dumps(results).encode()
    # ddgs reports a refusal as "No results", so a query that always has some tells the two apart.
    if _search(CONTROL_QUERY, WEB_ENGINES):
        return b"[]"
    raise ConversionError(SEARCH_FAILED.format("blocked it"))


def _search(query: str, backend: str = "auto") -> list[dict[str, Any]]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        engines = DDGS(verify=os.environ.get("SSL_CERT_FILE", True))
        return list(engines.text(query, max_results=SEARCH_RESULTS, backend=backend))
    except DDGSException as error:
        if "No results" in str(error):
            return []
        raise ConversionError(SEARCH_FAILED.format("could not be reached")) from None


def run(name: str, content: bytes, *arguments: str) -> tuple[int, bytes]:
    """The exit code and the output."""
    try:
        result = globals()[name](content, *arguments)
    except ConversionError as error:
        return FAILED, str(error).encode()
    except MemoryError:
        raise
    except Exception as error:
        # Its message could quote the file, and would not count as outside text.
        return FAILED, f"{FAILURES.get(name, 'The file cannot be read')} ({type(error).__name__}).".encode()
    if len(result) > MAX_RESULT_BYTES:
        return FAILED, f"It holds more than {MAX_RESULT_BYTES // 10**6} MB of text. Use a command on it.".encode()
    return 0, result


def limit_memory(megabytes: int) -> None:
    """Cap this process, and make it the first that the kernel kills when the machine runs out."""
    resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def main(name: str, memory_mb: str, *arguments: str) -> int:
    limit_memory(int(memory_mb))
    signal.alarm(TIMEOUT)
    code, output = run(name, sys.stdin.buffer.read(), *arguments)
    sys.stdout.buffer.write(output)
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
