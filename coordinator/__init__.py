"""The coordinator: it schedules jobs' workers on Ray, announces new nets, and reports the fleet's status.

Only the `on_ray` package imports Ray, and only once a cluster is needed.
"""
