"""Jobs, their workers on Ray, new nets, and the fleet's status.

Only the `on_ray` package imports Ray, and only once a cluster is needed.
"""
