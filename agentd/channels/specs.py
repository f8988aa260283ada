"""The list of channels. Loading the settings imports it, so it imports nothing but their declarations."""

from agentd.channels.spec import load_specs

CHANNELS = load_specs("agentd.channels.telegram", "agentd.channels.slack", "agentd.channels.discord")
SECTIONS = {spec.name: spec.settings for spec in CHANNELS}  # `config.schema` adds these to the settings
