"""Decides which job plays on which node, and starts and stops workers accordingly."""
