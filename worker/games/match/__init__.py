"""Games between two bots: who meets whom, how such a game is played and saved, and what it is worth."""
