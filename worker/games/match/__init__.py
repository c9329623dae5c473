"""Games between two bots: pairing, play, saving and scoring."""
