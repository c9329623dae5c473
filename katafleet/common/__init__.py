"""What every other package uses: errors, logging, paths, text files and child processes."""
