from tests.coordinator.fake_cluster import fake_fleet  # noqa: F401
from tests.servers import minio, proxy, s3_url  # noqa: F401
