"""How messages come in and go out: the intake, chat commands, and the adapters for chat platforms."""
