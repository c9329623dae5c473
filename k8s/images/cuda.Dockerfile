# From the repository's root: docker build -f k8s/images/cuda.Dockerfile -t katafleet:cuda .
# PyTorch's wheels bring the CUDA libraries, and the container runtime brings the driver.
FROM python:3.12-slim-trixie

# Triton compiles its kernels' launchers at run time.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The engine is compiled for this CPU level (AVX2), and runs on any CPU that has it.
ARG CPU=x86-64-v3
ENV KATAFLEET_CACHE=/var/cache/katafleet NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" RAY_USAGE_STATS_ENABLED=0

RUN --mount=target=/source,rw /source/k8s/images/install "/source[torch]"
USER 10001:10001
WORKDIR /home/katafleet
RUN --mount=target=/source /source/k8s/images/compile-engine
CMD ["katafleet", "--help"]
