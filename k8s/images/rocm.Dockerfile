# From the repository's root: docker build -f k8s/images/rocm.Dockerfile -t katafleet:rocm .
ARG ROCM=7.2.4
FROM rocm/dev-ubuntu-24.04:$ROCM

# Triton compiles its kernels' launchers at run time, against Python's headers.
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    migraphx amd-smi-lib python3-venv python3-dev gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*

# PyPI's torch is the CUDA build. This one brings its own Triton, so katafleet's extra `torch` is left out.
ARG TORCH=2.13.0
ARG TORCH_INDEX=https://download.pytorch.org/whl/rocm7.2
RUN python3 -m venv /opt/katafleet \
    && /opt/katafleet/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" "torch==$TORCH" \
    && /opt/katafleet/bin/python -c "import torch, triton; assert torch.version.hip"

# amdsmi reads the GPUs' health. Its bindings must be those of this ROCm's library, which PyPI's are not.
RUN /opt/katafleet/bin/pip install --no-cache-dir /opt/rocm/share/amd_smi

# The engine is compiled for this CPU level (AVX2), and runs on any CPU that has it.
ARG CPU=x86-64-v3
ENV KATAFLEET_CACHE=/var/cache/katafleet NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" RAY_USAGE_STATS_ENABLED=0

RUN --mount=target=/source,rw /source/k8s/images/install /source
USER 10001:10001
WORKDIR /home/katafleet
RUN --mount=target=/source /source/k8s/images/compile-engine
CMD ["katafleet", "--help"]
