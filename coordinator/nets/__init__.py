"""New nets, from a job's model source to its workers."""
