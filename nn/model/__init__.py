"""A net as data, and KataGo's net files."""
