"""Finds the notes that answer a query: FTS5 picks candidates, and each is then scored with its neighbours."""

import json
import math
import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing

from agentd.memory import words
from agentd.memory.index import load, span
from agentd.memory.notes import Note
from agentd.memory.words import Term

CANDIDATES = 60
MOST_RANKED = 6000  # rows that one FTS5 query scores, which bounds the time of a search
MOST_COUNTED = 20_000
# How much a word counts when it stands so many notes before or after. An answer follows its question.
NEARBY = {0: 1.0, -1: 0.6, 1: 0.4, -2: 0.4, 2: 0.3}
P = {"subject": 0.5, "length": 0.15, "when": 0.3, "asks": 0.2, "day": 0.3, "answer": 0.3, "own": 0.0, "power": 1.0}
ASKS_WHEN = re.compile(r"(?i)\s*(when|how long|(what|which) (year|month|day|date))\b")
TELLS_WHEN = re.compile(
    r"(?i)\b(yesterday|today|tonight|tomorrow|ago|last|next|since|recently|\w{3,6}day|weeks?|weekend|months?|years?"
    rf"|{words.MONTH}|\d{{4}})\b"
)


def search(db: sqlite3.Connection, query: str, limit: int, file: str | None = None) -> list[Note]:
    """The best first. With a `file`, only from there."""
    ids = span(db, file) if file else (0, 2**62)
    counts = {term: count for term in words.terms(query) if (count := _count(db, term, ids))}
    if not counts:
        return []
    hits = _candidates(db, counts, ids, max(limit, CANDIDATES))
    around = sorted({id - offset for id in hits for offset in NEARBY})
    notes = load(db, "notes.id IN (SELECT value FROM json_each(?))", json.dumps(around))
    (total,) = db.execute("SELECT count(*) FROM words_docsize").fetchone()
    rarity = {term: term.weight * math.log(1 + total / count) ** P["power"] for term, count in counts.items()}
    scores = _scores(query, notes, rarity)
    best = sorted(scores, key=lambda id: (scores[id], notes[id].at), reverse=True)
    return [notes[id] for id in best[:limit]]


def _count(db: sqlite3.Connection, term: Term, ids: tuple[int, int]) -> int:
    matches = "SELECT 1 FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? LIMIT ?"
    return int(db.execute(f"SELECT count(*) FROM ({matches})", [term.match, *ids, MOST_COUNTED]).fetchone()[0])


def _candidates(db: sqlite3.Connection, counts: Mapping[Term, int], ids: tuple[int, int], limit: int) -> set[int]:
    """The best notes that hold any of the rarer words, and, if some words are too common for that, all of those."""
    terms = sorted(counts, key=counts.__getitem__)
    rare = [term for n, term in enumerate(terms) if sum(counts[each] for each in terms[: n + 1]) <= MOST_RANKED]
    matches = [_any(rare or terms[:1])]
    if len(terms) > max(len(rare), 1):
        common = terms[len(rare) :]
        matches.append(
            " AND ".join(term.match for term in common[:3]) if len(common) > 1 else f"{matches[0]} AND {_any(common)}"
        )
    scored = "SELECT rowid, rank FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
    best = f"SELECT rowid FROM ({scored}) ORDER BY rank, rowid DESC LIMIT ?"
    return {id for match in matches for (id,) in db.execute(best, [match, *ids, MOST_RANKED, limit])}


def _any(terms: Sequence[Term]) -> str:
    return "(" + " OR ".join(term.match for term in terms) + ")"


def _holders(notes: Mapping[int, Note], terms: Sequence[Term]) -> dict[Term, set[int]]:
    """Which of these notes hold each term. A scratch index answers with the same stemming as the real one."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='{words.TOKENIZER}')")
        rows = ((id, f"{words.indexed(note.text)} {words.date_words(note.at)}") for id, note in notes.items())
        db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", rows)
        return {term: {id for (id,) in db.execute("SELECT rowid FROM words(?)", [term.match])} for term in terms}


def _scores(query: str, notes: Mapping[int, Note], rarity: Mapping[Term, float]) -> dict[int, float]:
    holders = _holders(notes, list(rarity))
    scores = dict.fromkeys(notes, 0.0)
    for term, ids in holders.items():
        near: dict[int, float] = {}
        for id in ids:
            for offset, share in NEARBY.items():
                if offset == -1 and "?" in notes[id].text:
                    share += P["answer"]
                near[id - offset] = max(near.get(id - offset, 0), share)
        days = {notes[id].at[:10] for id in ids}
        for id, note in notes.items():
            scores[id] += rarity[term] * (near.get(id, 0) + P["day"] * (note.at[:10] in days))
    asked = {term.word for term in rarity}
    for id, note in notes.items():
        subject = words.WORD.search(words.fold(note.text[:40]))
        scores[id] *= 1 + P["subject"] * bool(subject and subject[0] in asked)
        scores[id] *= min(len(note.text), 300) ** P["length"]
        scores[id] *= 1 + P["when"] * bool(ASKS_WHEN.match(query) and TELLS_WHEN.search(note.text))
        scores[id] *= 1 - P["asks"] * note.text.endswith("?")
    return scores
