"""Finds the notes that answer a query: FTS5 picks candidates, and each is then scored with its neighbours."""

import json
import math
import re
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import accumulate

from agentd.memory import words
from agentd.memory.index import load, span
from agentd.memory.notes import Note
from agentd.memory.words import Term

CANDIDATES = 40
# These bound the time of a search, however large the index is.
MAX_RANKED = 4000
MAX_COUNTED = 10_000
# The share of a matched word's weight that a note gets, by how many places it comes after the match.
REACH = {0: 1.0, 1: 0.6, -1: 0.4, 2: 0.5, -2: 0.3}
ANSWER_REACH = 1.0  # from a question to the next note, which seldom repeats its words
DAY_REACH = 0.3  # to the other notes of the same day
ASKS_WHEN = re.compile(r"\s*(when|how long|(what|which) (year|month|day|date))\b")
TELLS_WHEN = frozenset(
    """yesterday today tonight tomorrow ago last next since recently week weeks weekend month months year years
    monday tuesday wednesday thursday friday saturday sunday""".split()  # noqa: SIM905
    + words.MONTHS
)

Ids = tuple[int, int]


def search(db: sqlite3.Connection, query: str, limit: int, file: str | None = None) -> list[Note]:
    """The best first, and of equals the newest. With a `file`, only from there."""
    ids = span(db, file) if file else (0, 2**62)
    counts = {term: count for term in words.terms(query) if (count := _count(db, term, ids))}
    if not counts:
        return []
    hits = _candidates(db, counts, ids, max(limit, CANDIDATES))
    around = sorted({id + places for id in hits for places in REACH})
    notes = load(db, "notes.id IN (SELECT value FROM json_each(?))", json.dumps(around))
    (total,) = db.execute("SELECT total(size) FROM files").fetchone()
    scores = _relevance(notes, {term: term.weight * math.log(1 + total / count) for term, count in counts.items()})
    asked, asks_when = {term.word for term in counts}, bool(ASKS_WHEN.match(query.lower()))

    def rank(id: int) -> tuple[float, str, int]:
        return scores[id] * _prior(notes[id], asked, asks_when), notes[id].at, id

    # For a one-word query, only notes that contain the word are shown, not their neighbours.
    shown = hits if len(words.WORD.findall(query)) == 1 else notes
    return [notes[id] for id in sorted(shown, key=rank, reverse=True)[:limit]]


def _count(db: sqlite3.Connection, term: Term, ids: Ids) -> int:
    matches = "SELECT 1 FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? LIMIT ?"
    return int(db.execute(f"SELECT count(*) FROM ({matches})", [term.match, *ids, MAX_COUNTED]).fetchone()[0])


def _candidates(db: sqlite3.Connection, counts: Mapping[Term, int], ids: Ids, limit: int) -> set[int]:
    """The best notes with any rare word. Words too common to rank alone are searched for together."""
    terms = sorted(counts, key=counts.__getitem__)
    affordable = sum(rows <= MAX_RANKED for rows in accumulate(counts[term] for term in terms))
    hits = _best(db, "OR", terms[: affordable or 1], ids, limit)
    if affordable < len(terms):
        whole = [term for term in terms if term.weight == 1][:6]
        # All of those words together, or else with one fewer at a time.
        for start in range(len(whole) - 1):
            if found := _best(db, "AND", whole[start:], ids, limit // 2):
                return hits | found
    return hits


def _best(db: sqlite3.Connection, operator: str, terms: Iterable[Term], ids: Ids, limit: int) -> set[int]:
    match = f" {operator} ".join(term.match for term in terms)
    scored = "SELECT rowid, rank FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
    best = f"SELECT rowid FROM ({scored}) ORDER BY rank, rowid DESC LIMIT ?"
    return {id for (id,) in db.execute(best, [match, *ids, MAX_RANKED, limit])}


def _relevance(notes: Mapping[int, Note], weights: Mapping[Term, float]) -> dict[int, float]:
    """A note earns the weight of each word that it holds, and a share of each that stands near it."""
    scores = dict.fromkeys(notes, 0.0)
    for term, matching in _matches(notes, weights).items():
        shares: dict[int, float] = {}
        for id in matching:
            for places, share in REACH.items():
                is_answer = places == 1 and "?" in notes[id].text
                shares[id + places] = max(shares.get(id + places, 0), ANSWER_REACH if is_answer else share)
        days = {notes[id].at[:10] for id in matching}
        for id, note in notes.items():
            scores[id] += weights[term] * (shares.get(id, 0) + DAY_REACH * (note.at[:10] in days))
    return scores


def _matches(notes: Mapping[int, Note], terms: Iterable[Term]) -> dict[Term, set[int]]:
    """Which of these notes hold each term. A scratch index answers with the same stemming as the real one."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='{words.TOKENIZER}')")
        rows = ((id, f"{words.indexed(note.text)} {words.date_words(note.at)}") for id, note in notes.items())
        db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", rows)
        return {term: {id for (id,) in db.execute("SELECT rowid FROM words(?)", [term.match])} for term in terms}


def _prior(note: Note, asked: set[str], asks_when: bool) -> float:
    """How likely a note of this form is to be an answer."""
    said = words.WORD.findall(words.fold(note.text[:1000]))
    is_subject = len(said) > 3 and said[0] in asked  # a note starts with whom or what it is about
    is_event = not TELLS_WHEN.isdisjoint(said)
    is_question = note.text.endswith("?")
    prior: float = min(1, 500 / len(note.text)) ** 0.2  # a long text holds many words by chance
    if is_subject:
        prior *= 1.5
    if is_event:
        prior *= 1.4 if asks_when else 1.1
    if is_question:
        prior *= 0.9
    return prior
