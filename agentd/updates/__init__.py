"""Replaces agentd with a newer version, and brings the old one back if that fails.

The updater runs from a copy of this package while the installed one is replaced, so `plan`, `sources`, `snapshot`,
`daemon` and `updater` need only the standard library.
"""
