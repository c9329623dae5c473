"""Jobs between two or more bots: making them, and the gates and rating matches that come of new nets."""
