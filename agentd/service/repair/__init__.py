"""Finds and repairs damage to the private Redis's log, and tells the owner what was lost."""
