"""Turns a command's options into a job, finds the job that a command resumes, and describes jobs."""
