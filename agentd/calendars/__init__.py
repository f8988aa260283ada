"""Calendars, over CalDAV and ICS addresses."""
