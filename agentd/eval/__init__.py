"""Scores the first thing that the model does with a message: the feedback loop for the prompts."""
