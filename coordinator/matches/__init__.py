"""Match jobs between two or more bots, including the gates and rating matches that test new nets."""
