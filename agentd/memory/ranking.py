"""Finds the notes that answer a query: FTS5 picks candidates, and each is then scored with its neighbours."""

import json
import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate

from agentd.memory import words
from agentd.memory.index import FIRST_LOG, SPAN, load, span
from agentd.memory.notes import Note
from agentd.memory.words import Term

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

SCORED = "SELECT rowid, rank FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
NEWEST = "SELECT rowid FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
BEST = f"SELECT rowid FROM ({SCORED}) ORDER BY rank, rowid DESC LIMIT ?"

Ids = tuple[int, int]


@dataclass(frozen=True)
class Effort:
    """Bounds the time of a search, however large the index is."""

    candidates: int
    ranked: int
    counted: int
    combined: int  # how many words are searched for together
    ranks_common: bool  # ranking a very common word reads all its rows, so False takes its newest matches instead


THOROUGH = Effort(40, 4000, 10_000, combined=6, ranks_common=True)
QUICK = Effort(12, 600, 1000, combined=4, ranks_common=False)
MIN_SHARE = 0.5  # of the best score, for a note that nobody asked for


def search(db: sqlite3.Connection, query: str, limit: int, file: str | None = None) -> list[Note]:
    """The best first, and of equals the newest. With a `file`, only from there."""
    ids, effort = span(db, file) if file else (0, 2**62), replace(THOROUGH, candidates=max(limit, THOROUGH.candidates))
    terms = words.terms(query)
    counts = _counts(db, terms, ids, effort)
    counts |= _counts(db, (words.looser(term) for term in terms if term not in counts), ids, effort)
    return [note for _, note in _ranked(db, query, counts, ids, effort)[:limit]]


def relevant(db: sqlite3.Connection, message: str, terms: Iterable[Term]) -> list[Note]:
    """A quicker search, of the memory files alone, that leaves out weak matches."""
    ids = FIRST_LOG * SPAN, 2**62
    ranked = _ranked(db, message, _counts(db, terms, ids, QUICK), ids, QUICK)
    return [note for score, note in ranked if score >= MIN_SHARE * ranked[0][0]]


def _ranked(
    db: sqlite3.Connection, query: str, counts: Mapping[Term, int], ids: Ids, effort: Effort
) -> list[tuple[float, Note]]:
    if not counts:
        return []
    hits = _candidates(db, counts, ids, effort)
    around = sorted({id + places for id in hits for places in REACH})
    notes = load(db, "notes.id IN (SELECT value FROM json_each(?))", json.dumps(around))
    (total,) = db.execute("SELECT total(size) FROM files").fetchone()
    matches = _matches(notes, counts)
    weights = {term: term.weight * math.log(1 + total / count) for term, count in counts.items()}
    relevance, matching = _relevance(notes, matches, weights), hits.union(*matches.values())
    asked, asks_when = {term.word for term in counts}, bool(ASKS_WHEN.match(query.lower()))
    # For a one-word query, only notes that contain the word are shown, not their neighbours.
    shown = hits if len(words.WORD.findall(query)) == 1 else notes
    ranks = sorted((relevance[id] * _prior(notes[id], asked, asks_when), notes[id].at, id) for id in shown)[::-1]
    return [(score, notes[id] if id in matching else replace(notes[id], is_context=True)) for score, _, id in ranks]


def _counts(db: sqlite3.Connection, terms: Iterable[Term], ids: Ids, effort: Effort) -> dict[Term, int]:
    """Of the terms that any note holds."""
    count = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? LIMIT ?)"
    counts = {term: db.execute(count, [term.match, *ids, effort.counted]).fetchone()[0] for term in terms}
    return {term: count for term, count in counts.items() if count}


def _candidates(db: sqlite3.Connection, counts: Mapping[Term, int], ids: Ids, effort: Effort) -> set[int]:
    """The best notes with any rare word. Words too common to rank alone are searched for together."""

    def best(operator: str, terms: list[Term], limit: int) -> set[int]:
        match = f" {operator} ".join(term.match for term in terms)
        if not effort.ranks_common and any(counts[term] == effort.counted for term in terms):
            return {id for (id,) in db.execute(NEWEST, [match, *ids, limit])}
        return {id for (id,) in db.execute(BEST, [match, *ids, effort.ranked, limit])}

    terms = sorted(counts, key=counts.__getitem__)
    affordable = sum(rows <= effort.ranked for rows in accumulate(counts[term] for term in terms))
    hits = best("OR", terms[: affordable or 1], effort.candidates)
    if affordable < len(terms):
        whole = [term for term in terms if term.weight == 1][: effort.combined]
        # All of those words together, or else with one fewer at a time.
        for start in range(len(whole) - 1):
            if found := best("AND", whole[start:], effort.candidates // 2):
                return hits | found
    return hits


def _relevance(
    notes: Mapping[int, Note], matches: Mapping[Term, set[int]], weights: Mapping[Term, float]
) -> dict[int, float]:
    """A note earns the weight of each word that it holds, and a share of each that stands near it."""
    scores = dict.fromkeys(notes, 0.0)
    days: dict[str, float] = defaultdict(float)
    for term, matching in matches.items():
        shares: dict[int, float] = {}
        for id in matching:
            for places, share in REACH.items():
                is_answer = places == 1 and "?" in notes[id].text
                shares[id + places] = max(shares.get(id + places, 0), ANSWER_REACH if is_answer else share)
        weight = weights[term]
        for id in shares.keys() & scores.keys():
            scores[id] += weight * shares[id]
        for day in {notes[id].at[:10] for id in matching}:
            days[day] += weight * DAY_REACH
    return {id: score + days[notes[id].at[:10]] for id, score in scores.items()}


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
