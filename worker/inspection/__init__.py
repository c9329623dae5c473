"""`katafleet inspect`: `queries` reads positions, `describe` applies the rules, and `evaluation` runs the net."""
