"""The web console: pages rendered here from the same objects that the commands use."""
