"""Jobs, their workers on Ray, new nets, and the fleet's status.

The entry points are `coordinator.run.run_job` and `coordinator.serve.serve_store`. Ray is imported only under
`coordinator.on_ray`, and only once a cluster is needed.
"""

__all__: list[str] = []
