"""The home folder, the settings, the catalogue of stored data, and migrations."""
