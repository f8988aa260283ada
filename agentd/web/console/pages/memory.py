"""Memory and skills, which are both Markdown files with a history."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from agentd.memory.words import excerpt
from agentd.web.console.documents import Document, Documents
from agentd.web.console.site import Done, Site

RESULTS, WAITING, DAYS = 30, 10, 14  # on a page
INDEX_TIMEOUT = 3  # seconds that a page waits for the index
IDENTITY = {"USER.md": "Who you are", "SOUL.md": "How it behaves", "IDENTITY.md": "Its name and manner"}


def add(site: Site) -> None:
    documents, skill_service = Documents(site.app), site.app.skills
    memory_service, workspace = documents.memory, site.app.home.workspace
    site.templates.filters["excerpt"] = excerpt
    site.templates.filters["conversation"] = lambda note: unquote(Path(note.file).name)

    @site.page("/memory", "memory.html", "Memory")
    def memory(q: str = "", source: str = "", days: str = "") -> dict[str, Any]:
        if q.strip() or source:
            found = (
                memory_service.around(source, timeout=INDEX_TIMEOUT)
                if source
                else memory_service.search(q, RESULTS, timeout=INDEX_TIMEOUT)
            )
            return {"q": q, "source": source, "found": found}
        logs = sorted((file for file in memory_service.logs.files() if file.startswith("memory/")), reverse=True)
        shown = {"logs": logs if days else logs[:DAYS], "all_logs": len(logs), "identity": IDENTITY}
        shown["warning"] = documents.warning(Document("MEMORY.md", memory_service.logs.read("MEMORY.md").encode()))
        return {"q": "", "found": None, "memory": memory_service.show(), "max_waiting": WAITING, **shown}

    @site.page("/skills", "skills.html", "Skills")
    def skills(q: str = "") -> dict[str, Any]:
        rows = skill_service.rows(q)
        return {"q": q, "skills": [row | {"file": _editable(workspace, Path(row["path"]))} for row in rows]}

    @site.page("/skill", "skill.html", "Skills")
    def skill(name: str) -> dict[str, Any]:
        """A skill that comes with agentd. It has neither an editor nor a history."""
        return {"skill": skill_service.show(name)}

    @site.page("/skills/new", "new_skill.html", "Skills")
    def new_skill() -> dict[str, Any]:
        return {}

    @site.action("/skills/create")
    def create_skill(name: str, description: str, instructions: str) -> Done:
        path = documents.create_skill(name, description, instructions)
        return Done(skill_service.review(workspace / path) or "Saved.", site.url("/file", path=path))

    @site.page("/file", "file.html", "Memory")
    def file(path: str, version: str = "", edit: str = "") -> dict[str, Any]:
        document, versions = documents.open(path), documents.history.log(path)
        version = version or (versions[0].id if versions else "")
        catalog = skill_service.catalog()
        skill = next((skill for skill in catalog.skills.values() if skill.path == workspace / path), None)
        return {
            "section": "Skills" if path.startswith("skills/") else "Memory",
            "document": document,
            "warning": documents.warning(document),
            "skill": skill and skill_service.show(skill.name),
            "problem": catalog.broken.get(workspace.joinpath(*Path(path).parts[:2])),
            "editing": bool(edit) and document.is_editable,
            "versions": versions,
            "version": version,
            "diff": version and documents.history.diff(version, path),
        }

    @site.action("/file/save")
    def save(path: str, text: str, stamp: str) -> Done:
        documents.save(path, text, stamp)
        warning = documents.warning(documents.open(path))
        return Done(
            skill_service.review(workspace / path) or (f"Saved, but {warning}" if warning else "Saved."),
            site.url("/file", path=path),
        )

    @site.action("/file/rollback")
    def rollback(path: str, version: str) -> Done:
        documents.roll_back(path, version)
        return Done(f"Rolled back to {version}.", site.url("/file", path=path))


def _editable(workspace: Path, path: Path) -> str | None:
    """A broken skill is known only by its folder."""
    file = path if path.suffix.lower() == ".md" else path / "SKILL.md"
    return str(file.relative_to(workspace)) if file.is_relative_to(workspace) else None
