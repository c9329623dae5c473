"""Jobs, their workers on Ray, new nets, and the fleet's status.

The entry points are the modules below, one for each command. Ray is imported only under `coordinator.on_ray`, and only
once a cluster is needed.
"""

__all__ = ["dashboard", "doctor", "job_desk", "jobs", "run", "serve"]
