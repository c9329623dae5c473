from tests.servers import minio, proxy, s3_url  # noqa: F401
