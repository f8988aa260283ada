"""The sandbox, secrets, and the policy that every tool call passes."""
