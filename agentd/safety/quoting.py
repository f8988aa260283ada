"""Shows untrusted text in Markdown, so that none of it is hidden or acts as markup."""

import re
import unicodedata

# Letters and marks that draw nothing, though Unicode does not class them as controls.
BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """With every character that draws nothing, or moves others, written as its escape."""

    def shown(found: re.Match[str]) -> str:
        hidden = unicodedata.category(found[0])[0] in "CZ" or BLANKS.match(found[0])
        return ascii(found[0])[1:-1] if hidden else found[0]

    return re.sub(r"[^ -~\n\t]", shown, text)


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{visible(text)}\n{fence}"


def span(text: str) -> str:
    return "`" + visible(text).replace("\n", r"\n").replace("`", r"\x60") + "`"
