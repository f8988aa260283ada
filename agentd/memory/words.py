"""Normalises text for the index, and turns any text into search terms."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

TOKENIZER = "porter unicode61 remove_diacritics 2"
MAX_TERMS = 48
MAX_TOPIC_TERMS = 20
PREFIX = 5
# Thai, Japanese, Chinese and Korean do not put a space after every word, so each character is indexed alone.
UNSPACED = "\u0e00-\u0e7f\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
CHARACTER = re.compile(f"([{UNSPACED}])")
WORD = re.compile(f"[{UNSPACED}]+|[^\\W_{UNSPACED}]+")
# With the vowel marks of Hebrew and Arabic, which most writers leave out.
ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]")
LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
LETTERS |= dict(zip(map(ord, "ةىیکךםןףץ"), "هييكכמנפצ", strict=True))  # forms of one letter, in Arabic and in Hebrew
LETTERS |= {code: chr(code - 0x60) for code in range(0x30A1, 0x30F7)}  # katakana as hiragana
# Arabic and Hebrew write "and", "the", "in" and the like as the start of the next word.
SEMITIC = re.compile("[\u05d0-\u05ea\u0621-\u064a]+")
PARTICLES = re.compile("[وف]?(?:[بكل]?(?:ال)?|لل)|ו?ש?[בכלמ]?ה?")  # noqa: RUF001
MIN_STEM = 3
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
SPELLED_UMLAUT = re.compile("(?<=[aou])e")
SOFTENED = str.maketrans("pkt", "bgd")  # Turkish, before a suffix: kitap, kitabi
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH = "|".join(MONTHS)
DAY = r"(\d\d?)(?:st|nd|rd|th)?"
DATE = re.compile(rf"\b(?:\d{{4}}-(0[1-9]|1[0-2])-(\d\d)|{DAY} (?:of )?({MONTH})|({MONTH}) {DAY})\b")
COMMON = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can could d did do
    does doing done during each for from had has have having he her here hers him his how i if in into is it its just ll
    m me might more most much many my no not of on or other our out over re s she should so some such t than that the
    their them then there these they this those to too up us ve very was we were what when where which while who whom
    whose why will with would you your kind type likely""".split()  # noqa: SIM905
)
# A message of nothing but these is about nothing that a note could help with.
SMALL_TALK = frozenset(
    """afternoon alright amazing appreciate appreciated awesome bye cheers continue cool done evening excellent fine go
    good goodbye got great haha hello hey hi lol lot lovely morning nice night nope now oh ok okay perfect please right
    sorry sounds stop sure thank thanks thx today well wonderful wow yeah yep yes ahead really see later
    bitte danke gracias grazie hallo hola ja merci nein non obrigado oui si""".split()  # noqa: SIM905
)
# Forms that the stemmer misses: a question asks "did … buy", and the note says "bought".
IRREGULAR = """begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
    child children kid, choose chose chosen, come came, draw drew drawn, drink drank drunk, drive drove driven,
    eat ate eaten, fall fell fallen, feel felt, find found, fly flew flown, forget forgot forgotten, get got gotten,
    give gave given, go went gone, grow grew grown, hear heard, hold held, keep kept, know knew known, leave left,
    lend lent, lose lost, make made, man men, meet met, pay paid, person people, ride rode ridden, run ran, say said,
    see saw seen, sell sold, send sent, shoot shot, sing sang sung, sleep slept, speak spoke spoken, spend spent,
    steal stole stolen, swim swam swum, take took taken, teach taught, tell told, think thought, throw threw thrown,
    wear wore worn, win won, woman women, write wrote written, mother mom mum, father dad"""
FORMS = {form: group.split() for group in IRREGULAR.split(",") for form in group.split()}


@dataclass(frozen=True)
class Term:
    word: str
    match: str  # in FTS5's syntax
    weight: float = 1


def fold(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    bare = ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(LETTERS)


def indexed(text: str) -> str:
    if text.isascii():
        return text
    return SEMITIC.sub(lambda word: " ".join(_stems(word[0])), CHARACTER.sub(r" \1 ", fold(text)))


def _stems(word: str) -> list[str]:
    """The word itself, and what is left after each start that may be a particle."""
    return [word, *(word[n:] for n in range(1, min(len(word) - MIN_STEM, 4) + 1) if PARTICLES.fullmatch(word[:n]))]


def _any(forms: Iterable[str], suffix: str = "") -> str:
    return "(" + " OR ".join(f'"{form}"{suffix}' for form in forms) + ")"


def date_words(at: str) -> str:
    """`2026-05-08` is found by `2026`, by `May` and by `8 May`."""
    if not at:
        return ""
    month = MONTHS[int(at[5:7]) - 1]
    return f"{at[:4]} {month} {month}{int(at[8:10])}"


def terms(query: str) -> list[Term]:
    """Only words reach FTS5, in quotes, so nothing in a query is syntax."""
    text = fold(query)
    words = WORD.findall(text)
    spelled = {fold(word): fold(word.translate(UMLAUTS)) for word in WORD.findall(query.lower())}
    found = [Term(word, f'"{word}"') for date in DATE.finditer(text) for word in _day(date)]
    for word in [word for word in words if word not in COMMON] or words:
        if CHARACTER.match(word):
            found += [Term(word[n : n + 2], f'"{word[n]} {word[n + 1]}"') for n in range(len(word) - 1)]
            found += [Term(character, f'"{character}"', 0.3) for character in word]
        elif SEMITIC.fullmatch(word):
            found += [Term(word, _any(_stems(word))), Term(word, _any(_stems(word), "*"), 0.7)]
        else:
            found.append(Term(word, _any(FORMS.get(word) or dict.fromkeys([word, spelled.get(word, word)]))))
            # A prefix also matches abbreviations, derived words and typos.
            if len(word) >= PREFIX and word.isalpha():
                found.append(Term(word[:PREFIX], f'"{word[:PREFIX]}"*', 0.7))
    return sorted(dict.fromkeys(found), key=lambda term: -term.weight)[:MAX_TERMS]


def topic_terms(message: str) -> list[Term]:
    """The terms of a message that was not written as a query. Small talk has none."""
    if set(WORD.findall(fold(message))) <= COMMON | SMALL_TALK:
        return []
    return terms(message)[:MAX_TOPIC_TERMS]


def looser(term: Term) -> Term:
    """For a word that no note holds: the word with a suffix more or fewer, or with `ue` for an umlaut."""
    word = term.word
    if term.weight < 1 or CHARACTER.match(word) or not word.isalpha() or len(word) < MIN_STEM:
        return term
    shorter = [word[:length] for length in range(MIN_STEM, min(len(word), 12)) if word[:length] not in COMMON]
    longer = [word, word[:-1] + word[-1].translate(SOFTENED)]
    return Term(word, f"({_any([SPELLED_UMLAUT.sub('', word), *shorter])} OR {_any(longer, '*')})", 0.5)


def _day(date: re.Match[str]) -> list[str]:
    month = MONTHS[int(date[1]) - 1] if date[1] else date[4] or date[5]
    return [f"{month}{int(date[2] or date[3] or date[6])}"]


def excerpt(text: str, query: str, length: int) -> str:
    """On one line. Of a long text, the part that holds most of the query's words."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    wanted = [term.word[:6] for term in terms(query)]

    def matches(start: int) -> int:
        return sum(map(fold(text[start : start + length]).__contains__, wanted))

    start = max(range(0, len(text) - length // 2, length // 2), key=matches)
    before = "…" if start else ""
    after = "…" if start + length < len(text) else ""
    return before + text[start : start + length] + after
