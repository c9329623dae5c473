"""Finds new nets at a job's model source, and delivers them to its workers."""
