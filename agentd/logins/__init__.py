"""/login and /logout, and the notice of a sign-in that has ended. The sign-ins themselves are in `safety/oauth`."""
