"""The processes: their supervisor, their roles, and how the features are wired into them."""
