"""No settings, but what every package needs of the system: logging, paths, text files and the installation."""
