# From the top of the checkout: docker build --file docker/Dockerfile --tag pulmonode .
FROM python:3.11-slim-bookworm

RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/pulmonode pulmonode \
    && install -d -o pulmonode -g pulmonode -m 700 /var/lib/pulmonode /var/cache/pulmonode \
    && python -m venv /opt/pulmonode
ENV PATH=/opt/pulmonode/bin:$PATH

# For an NVIDIA GPU, name one of PyTorch's CUDA indexes. Its wheels bring the CUDA libraries along.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH_VERSION=2.13.0
RUN pip install --no-cache-dir --no-compile --index-url "$TORCH_INDEX" "torch==$TORCH_VERSION" \
    && rm -rf /opt/pulmonode/lib/python3.11/site-packages/torch/include \
        /opt/pulmonode/lib/python3.11/site-packages/torch/test

RUN --mount=type=bind,target=/source,rw \
    pip wheel --no-cache-dir --no-deps --wheel-dir /source/wheel /source \
    && pip install --no-cache-dir --no-compile /source/wheel/*.whl
COPY --chmod=644 docker/health.py /opt/pulmonode/health.py

# Bytecode and machine code are kept for what runs, rather than for all that is installed.
ENV PYTHONPYCACHEPREFIX=/var/cache/pulmonode/python \
    NUMBA_CACHE_DIR=/var/cache/pulmonode/numba \
    MPLCONFIGDIR=/var/cache/pulmonode/matplotlib
USER 10001:10001
WORKDIR /var/lib/pulmonode

# An image that cannot take a scan to its results is not built. This also compiles the kernels.
RUN --network=none pulmonode demo

VOLUME ["/var/lib/pulmonode", "/var/cache/pulmonode"]
EXPOSE 11112 8112
HEALTHCHECK --interval=30s --timeout=20s --start-period=60s CMD ["python", "/opt/pulmonode/health.py"]
ENTRYPOINT ["pulmonode"]
CMD ["serve"]
