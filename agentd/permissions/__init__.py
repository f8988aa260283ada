"""The owner's side of the policy: approvals and grants, from a chat."""
