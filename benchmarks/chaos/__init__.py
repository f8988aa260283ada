"""Mixed work in a real daemon, under faults, judged from outside."""
