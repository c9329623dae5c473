"""The commit protocol: tickets, commits, saved games, and the progress that they add up to."""
