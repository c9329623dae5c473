"""Builds the status, shares it through the store, and shows progress. Nothing here controls a job."""
