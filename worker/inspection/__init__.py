"""`katafleet inspect`: `queries` reads the positions, `describe` gives the rules' view and `answers` the net's."""
