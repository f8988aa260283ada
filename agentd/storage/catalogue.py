"""Everything that agentd stores: each family of Redis keys and each file. docs/stored-data.md is made from it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Family:
    patterns: str  # separated by spaces; `*` stands for a name or an id
    owner: str  # the package that looks after it
    holds: str  # a `Name` in backticks is the class of its records
    retention: str

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns.split())


ALWAYS = "Until it is changed or removed"
WITH_RUN = "`runs.keep` after the run ends; less beyond `runs.keep_most` runs or 64 MB"
WHILE_LIVE = "While its runs are live"

KEYS = (
    Family("run:*", "durable", "A `Run`", WITH_RUN),
    Family("steps:*", "durable", "A run's checkpoints, each a `Step`", WITH_RUN),
    Family("runs runs:* finished finished-bytes", "durable", "Indexes of runs, and their total size", WITH_RUN),
    Family("due", "durable", "When the clock next looks at each run", WHILE_LIVE),
    Family("line:* group:* waiters:* owned:*", "durable", "Runs by key, group, awaited event and process", WHILE_LIVE),
    Family("event:*", "durable", "The events of one name", "The newest 1,000, until 30 days after the last"),
    Family("events clock", "durable", "The event counter, and the latest time seen", ALWAYS),
    Family("subscribers:*", "durable", "The runs that an event starts", ALWAYS),
    Family("once", "durable", "Idempotency keys of batches", "The newest 10,000"),
    Family("attempt:*", "durable", "A batch that was applied, in case the client repeats it", "60 seconds"),
    Family("schedules", "durable", "Each schedule's `Slot`", ALWAYS),
    Family("alive:*", "durable", "The processes of a role", "Until they stop or are found dead"),
    Family("worker sidecar _kombu.*", "service", "Celery's queues of run ids", "Until they are picked up"),
    Family("format migrations", "storage", "The version of the stored format, and the migrations done", ALWAYS),
    Family("store-loss store-loss-notices", "service", "What was lost from Redis", "3 days; until the owner is told"),
    Family("chat:*", "loop", "A `Chat`", "Always, except for temporary conversations"),
    Family("chats unparked unarchived latest-private-chat", "loop", "Indexes of conversations", "As the conversation"),
    Family("inbox:* notices:*", "loop", "Each `UserEntry` that no turn has read yet", "Until a turn reads it"),
    Family("feed:*", "loop", "What clients see of a conversation", "About 200 events; messages move to a file"),
    Family("epoch:* transcript:*", "loop", "The current `Epoch` and its entries", "Moves to a file when idle"),
    Family("compaction-paused:*", "loop", "That a compaction just failed", "2 minutes"),
    Family("delivered:*", "loop", "That a message reached its channel", "90 days"),
    Family("attached", "loop", "The conversation that each route is attached to", ALWAYS),
    Family("spent:*", "llm", "One day's `Spent`, by model and cause", "400 days"),
    Family("troubles", "llm", "The models that are failing", "Until the model answers"),
    Family("questions", "safety", "Each open `ApprovalRequest`", "Until it is answered or its run ends"),
    Family("answer:*", "safety", "The answer to a question", "Until its run reads it, at most 90 days"),
    Family("grants", "safety", "Each `Grant`", "Until it is revoked or its job ends; a chat's, until /new or /stop"),
    Family("reported:*", "safety", "What an unattended job lacked, and the owner was told", "Until the job ends"),
    Family("shown:*", "permissions", "Where an open question was posted", "Until it is answered"),
    Family("outcome:*", "loop", "How a question ended", "90 days"),
    Family("links:*", "safety", "Digests of addresses that were typed or found", "The newest, for up to 90 days"),
    Family("followed:*", "safety", "Digests of the links that one request followed", "1 day"),
    Family("owners groups group-of account-of", "channels", "Paired accounts and allowed groups", ALWAYS),
    Family("pairings", "channels", "Each `Pairing` code", "Until it is used or expires"),
    Family("listener:*", "channels", "Which gateway listens to a channel", "Until another takes over"),
    Family("arriving:*", "channels", "Messages that wait for their downloads", "Until they are passed on"),
    Family("previews", "channels", "Drafts of replies that are on show", "Until the reply replaces them"),
    Family("button:*", "channels", "The command behind a button, if it is too long for it", "90 days"),
    Family("slack:*", "channels", "Slack chats to catch up on, and from when", "The newest 30 chats and threads"),
    Family("discord:*", "channels", "Discord chats to catch up on, and from where", "The newest 60 chats and threads"),
    Family("goals", "goals", "Each conversation's `Goal`", ALWAYS),
    Family("goal-changes:* goal-baseline:*", "goals", "Pending changes; digests of protected files", "With the goal"),
    Family("functions function-files", "sidecar", "Each deployed `Function`, and its file", ALWAYS),
    Family("function:* function-state:*", "sidecar", "A function's status, and its own state", ALWAYS),
    Family("functions-*", "sidecar", "Approved versions, failing functions, the schedules' time zone", ALWAYS),
    Family("function-authors", "sidecar", "Which source is untrusted, by its hash and by its file", ALWAYS),
    Family("function-copy:*", "sidecar", "A page that a free function's test fetched", "1 hour"),
    Family("function-told:* function-repaired:*", "sidecar", "Notices sent; repairs tried", "1 hour; 90 days"),
    Family("browsers browser-ref:*", "browser", "Chats that may run one; the next reference", "Until /stop; 30 days"),
    Family("hide-next:*", "loop", "The command that waits for a hidden message", "Until the next message; 1 day"),
    Family("paused", "reminders", "Each paused `Reminder`", "Until it is resumed or cancelled"),
    Family("task-reports:*", "reminders", "A task's `Reports`", "Until it ends, is cancelled or gets a new text"),
    Family("welcomed scrubbed-secrets", "control", "That the welcome was given; keyed digests of secrets", ALWAYS),
    Family("mail:folders mail:cursors mail:errors mail:told", "mail", "Each `Folder`, `Cursor` and fault", ALWAYS),
    Family("mail:seen:* mail:sent", "mail", "Digests of messages that were announced or sent", "The newest 5,000"),
    Family("mail:unasked:*", "mail", "How many automatic messages a recipient got today", "1 day"),
    Family("console:*", "web", "Digests of sign-in tickets and sessions", "5 minutes; 30 days"),
)

# Relative to the home folder.
FILES = (
    Family("format", "storage", "The version of the stored format", ALWAYS),
    Family("config.toml token", "storage", "`Settings`, and the HTTP token", ALWAYS),
    Family("settings-changed", "control", "Tells running processes that a setting was set", ALWAYS),
    Family("owner-chats", "service", "Your private chats on the channels, to tell if Redis vanishes", "While paired"),
    Family("replaced-*", "storage", "Copies of what a migration or a restore replaced", ALWAYS),
    Family("*.lock", "storage", "Locks", ALWAYS),
    Family("secrets.json secret-grants.json", "safety", "Secrets, and who may use them", ALWAYS),
    Family("sign-ins.json", "safety", "Each OAuth `SignIn`, with its tokens", "Until you sign out"),
    Family("history/*", "safety", "The git history of memory, skills and functions", ALWAYS),
    Family("workspace/*", "workbench", "The owner's and the agent's files, with memory, skills and functions", ALWAYS),
    Family("conversations/*", "loop", "Archived messages and transcripts", "Always, except temporary conversations"),
    Family("erasures/*", "loop", "Texts that wait to be erased", "Until they are; 1 day without a tap"),
    Family("outputs/*", "loop", "The full text of long tool results", "90 days"),
    Family("functions/*", "sidecar", "Versions of function files", "While in use, and the 3 before"),
    Family("distilled.json forgotten.json", "memory", "What has been distilled, and what recall hides", ALWAYS),
    Family("untrusted-notes.md offered.json", "memory", "Untrusted notes, and which have been offered", ALWAYS),
    Family("mail.json", "mail", "Each mail `Account`, without its password", ALWAYS),
    Family("mcp.json mcp/*", "mcp", "MCP servers, and their own files", ALWAYS),
    Family("calendars.json", "calendars", "Each calendar `Account`, without its password", ALWAYS),
    Family("imports.json", "service", "Names and digests of what each import added", "Until it is undone"),
    Family("eval.yaml", "eval", "The owner's own eval cases", ALWAYS),
    Family("local/appendonly* local/redis.* local/checksums.json", "service", "The private Redis", ALWAYS),
    Family("local/damage*", "service", "Redis's files as they were before a repair", ALWAYS),
    Family("local/daemon.* local/gateway.json", "service", "The daemon's pid and address", "Until the next start"),
    Family("local/agentd.log*", "service", "The log", "4 files of about 10 MB"),
    Family("local/last-good/*", "storage", "The last valid version of each file that the owner edits", ALWAYS),
    Family("local/ca-bundle.pem", "storage", "The certificates that agentd trusts", ALWAYS),
    Family("local/snapshots/*", "safety", "Git hooks and the like as they were before a command", "Until it ends"),
    Family("local/browser/*", "browser", "The cookies and storage of signed-in sites", "Until you sign out"),
    Family("local/undo/*", "workbench", "Copies of the open folders, for undo", "`undo.keep`, within `undo.max_mb`"),
    Family("local/update/*", "updates", "The state of an update, and the backup from before it", "Until the next one"),
    Family("local/recall-*", "memory", "The search index", "Rebuilt if it is removed"),
    Family("local/sandbox/*", "safety", "Commands' home folders, /etc and localhosts", "Homes until `/packages clear`"),
    Family("local/extras/*", "storage", "Extras, if agentd's environment is read-only", "Replaced after an upgrade"),
    Family("local/packages/*", "sidecar", "Functions' Python packages", "While a stored version needs them"),
    Family("local/model.* local/llama/*", "llm", "The local model's server, state and log", ALWAYS),
    Family("local/chat.history local/service.env", "cli", "Terminal history; the service's variables", ALWAYS),
)
