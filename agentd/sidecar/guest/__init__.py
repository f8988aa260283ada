"""The code that runs beside a function, inside the sandbox. It imports little, and only the standard library.

It speaks JSON lines with the sidecar. The first line in is the order: the sources and, for a run, its input and the
results on record. Each line out is a request, and the last is `end`. The sidecar replies with an outcome, which is a
`value` or an `error`, and may first ask for any number of `call`s: a step's body, or a test of an event.
"""

MAX_MESSAGE_BYTES = 4_000_000  # bytes
MAX_PATHS = 2000  # that one message lists as read
