"""What the conversions of Markdown share."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

# Markup that is spelled with letters or digits: list numbers, ticked boxes and the language of a code block.
ALPHANUMERIC_MARKUP = re.compile(r"^[\s>*+-]*\d+[.)]|\[[xX]\]|(?:```|~~~)[\w +#-]*$", re.MULTILINE)


def is_web(url: str) -> bool:
    """Other links, such as `tg://user` or Slack's `!channel`, could ping."""
    return url.lower().startswith(("http://", "https://"))


def table(rows: Iterable[Iterable[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def aligned(table: list[str]) -> list[str]:
    """The lines of a Markdown table with their columns lined up, to be sent as code where there are no tables."""
    rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in (table[0], *table[2:])]
    widths = [min(max(map(len, column)), 40) for column in zip_longest(*rows, fillvalue="")]
    return [" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def loses_text(markdown: str, shown: str) -> bool:
    """Whether rendering dropped text, such as a table's surplus cells. Such a reply is sent unformatted."""
    return bool(_letters(ALPHANUMERIC_MARKUP.sub("", markdown)) - _letters(shown))


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, html.unescape(text)))
