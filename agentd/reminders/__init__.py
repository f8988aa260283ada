"""Reminders and scheduled tasks."""
