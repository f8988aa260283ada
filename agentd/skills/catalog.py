"""Skills: Markdown with front matter, as `NAME/SKILL.md` or `NAME.md`, in the workspace and in the package."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agentd.errors import UserError
from agentd.storage.home import PACKAGE
from agentd.storage.text import NOT_TEXT, decode

BUNDLED = PACKAGE.resolve() / "skills/bundled"
MAX_FILE_BYTES, MAX_HEADER_LENGTH, MAX_NAME_LENGTH, MAX_DESCRIPTION_LENGTH = 1_000_000, 10_000, 64, 1024
MAX_LISTING_LENGTH = 8000  # characters in the prompt
HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# A value that is meant as plain text, though a colon, a `#` or a leading "[tag]" would make it something else in YAML.
PLAIN = re.compile(
    r"""^((?!name:)[\w-]+):[ \t]+(?=[^\s|>"'\[{#]|\[[^\]\n]*\] +[^\s#,]|"[^"\\\n]*" +[^\s#])"""
    r"""|^(description):[ \t]*\n[ \t]+(?=\w)""",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: Path  # of its Markdown file
    changed: float
    mark: str  # a short checksum of its content
    advice: tuple[str, ...]  # harmless departures from the Agent Skills format

    @property
    def entry(self) -> Path:
        """Its folder, or the file if that is all there is."""
        return entry_of(self.path)

    @property
    def bundled(self) -> bool:
        return self.path.parent.parent == BUNDLED


def entry_of(file: Path) -> Path:
    return file.parent if file.name.lower() == "skill.md" else file


def slug(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name).lower()))


def split(content: bytes) -> tuple[str, str]:
    """The front matter and the body."""
    decoded = decode(content)
    if decoded.is_binary:
        raise UserError(NOT_TEXT)
    text = re.sub(r"\r\n?", "\n", decoded.text)
    if not (found := HEADER.match(text)):
        raise UserError("It must begin with a `name:` and a `description:` between two lines of `---`.")
    return found[1].replace("\N{NO-BREAK SPACE}", " "), text[found.end() :].strip()


def parse(path: Path, content: bytes, changed: float = 0) -> Skill:
    import yaml

    if len(content) > MAX_FILE_BYTES:
        raise UserError(
            f"It is larger than {MAX_FILE_BYTES // 10**6} MB. Move the details to other files in its folder."
        )
    header, body = split(content)
    if len(header) > MAX_HEADER_LENGTH:
        raise UserError(f"Its front matter is longer than {MAX_HEADER_LENGTH:,} characters.")
    try:
        loaded = yaml.load(PLAIN.sub(r"\1\2: >-\n ", header), yaml.CBaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UserError(f"Its front matter is not valid YAML: {cause}. Try quotes around the value.") from None
    fields = {key.lower(): value for key, value in loaded.items()} if isinstance(loaded, dict) else {}
    own_name = path.parent.name if entry_of(path) != path else path.stem
    name, description = fields.get("name") or own_name, fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise UserError("Its front matter needs a `description:` that says, as text, when to use it.")
    if not isinstance(name, str) or not slug(name) or len(name) > MAX_NAME_LENGTH:
        raise UserError(f"Its `name:` must be at most {MAX_NAME_LENGTH} lowercase letters, digits and hyphens.")
    name, description = " ".join(name.split()), " ".join(description.split())
    advice = {
        f"Write its name as `{slug(name)}`.": name != slug(name),
        f"Its name should match that of its file or folder, `{own_name}`.": slug(name) != slug(own_name),
        f"Its description is cut at {MAX_DESCRIPTION_LENGTH:,} characters.": len(description) > MAX_DESCRIPTION_LENGTH,
        "It has no instructions below the front matter.": not body,
    }
    mark = f"{zlib.crc32(content):08x}"[:4]
    return Skill(name, description[:MAX_DESCRIPTION_LENGTH], path, changed, mark, tuple(filter(advice.get, advice)))


@dataclass(frozen=True)
class Catalog:
    skills: dict[str, Skill]  # by the slug of the name
    broken: dict[Path, str]  # why, by file or folder

    def find(self, name: str) -> Skill:
        """By its name, or by that of its file or folder."""
        key = slug(name.removesuffix(".md"))
        by_file = (skill for skill in self.skills.values() if slug(skill.entry.name.removesuffix(".md")) == key)
        if found := self.skills.get(key) or next(by_file, None):
            return found
        if entry := self.find_broken(name):
            raise UserError(f"The skill {entry.name} is broken. {self.broken[entry]}")
        similar = ", ".join(skill.name for skill in self.search(name)[:5])
        raise UserError(f"There is no skill named {name}." + (f" Similar: {similar}." if similar else ""))

    def find_broken(self, name: str) -> Path | None:
        return next((entry for entry in self.broken if name.lower() in (entry.name.lower(), entry.stem.lower())), None)

    def search(self, query: str) -> list[Skill]:
        """Best first: rare words count for more, and so does a match in the name. An empty query matches all."""
        scores = dict.fromkeys(sorted(self.skills), 0.0)
        words = set(_folded(query).split()[:50])
        for word in words:
            stem = re.sub(r"(?<=\w{3})(ing|ed|es|s|e)$", "", word)
            found = {key: (stem in name) + (stem in text) for key, (name, text) in self._texts.items()}
            matches = sum(map(bool, found.values()))
            for key in filter(found.get, found):
                scores[key] += (found[key] + (word in self._texts[key][1].split())) / matches
        return [self.skills[key] for key in sorted(scores, key=lambda key: -scores[key]) if scores[key] or not words]

    @cached_property
    def _texts(self) -> dict[str, tuple[str, str]]:
        return {key: (_folded(key), _folded(f"{key} {skill.description}")) for key, skill in self.skills.items()}

    @cached_property
    def listing(self) -> str:
        """For the prompt. To fit, descriptions are shortened, and then the skills changed longest ago are left out."""
        skills = sorted(self.skills.values(), key=lambda skill: (not skill.bundled, -skill.changed, skill.name))
        for width in (MAX_DESCRIPTION_LENGTH, 250, 120):
            lines = [line_for(skill, MAX_DESCRIPTION_LENGTH if skill.bundled else width) for skill in skills]
            if (size := sum(len(line) + 1 for line in lines)) <= MAX_LISTING_LENGTH:
                return "\n".join(sorted(lines))
        while size > MAX_LISTING_LENGTH:
            size -= len(lines.pop()) + 1
        return "\n".join([*sorted(lines), f"{len(skills) - len(lines)} more are not listed: search for them."])


def line_for(skill: Skill, width: int) -> str:
    ellipsis = "…" if len(skill.description) > width else ""
    return f"- {skill.name}: {skill.description[:width]}{ellipsis} [{skill.mark}]"


def _folded(text: str) -> str:
    letters = (letter for letter in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", "".join(letters)))
