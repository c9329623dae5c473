"""Net files, each job's announcements of them, withdrawals, and what workers share about compiling nets."""
