"""Jobs, their workers on Ray, new nets, and the fleet's status.

The entry points are the modules below, and `job_desk` is the first release's name for `jobs`. Ray is imported only
under `coordinator.on_ray`, and only once a cluster is needed.
"""

__all__ = ["dashboard", "doctor", "job_desk", "jobs", "run", "serve"]
