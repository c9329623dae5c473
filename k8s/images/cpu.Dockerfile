# From the repository's root: docker build -f k8s/images/cpu.Dockerfile -t katafleet:cpu .
FROM python:3.12-slim-trixie

# The engine is compiled for this CPU level (AVX2), and runs on any CPU that has it. On Arm, pass CPU=generic.
ARG CPU=x86-64-v3
ENV KATAFLEET_CACHE=/var/cache/katafleet NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" RAY_USAGE_STATS_ENABLED=0

RUN --mount=target=/source,rw /source/k8s/images/install /source
USER 10001:10001
WORKDIR /home/katafleet
RUN --mount=target=/source /source/k8s/images/compile-engine
CMD ["katafleet", "--help"]
