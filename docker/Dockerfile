# From the repository's root:
#   docker build --file docker/Dockerfile --target env-server --tag simyard/env-server:0.1.0 .
# The other targets are learner and evaluator, which share this one's layers and torch's.

# Any Debian with Python 3.14 or newer, its headers, and pip.
ARG BASE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE} AS build
# The base's release fixes the compiler, whose exact version leaves the archive at each update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . && cp constraints.txt /wheel

FROM ${BASE} AS env-server
COPY --from=build /wheel /wheel
RUN useradd --uid 10001 --home-dir /tmp simyard \
    && install --directory --owner simyard /runs \
    && python3 -m venv --without-pip /opt/simyard \
    && pip --python /opt/simyard install --no-cache-dir -c /wheel/constraints.txt /wheel/*.whl
ENV PATH=/opt/simyard/bin:$PATH
USER 10001
ENTRYPOINT ["simyard"]
CMD ["serve", "--listen=0.0.0.0:50051", "--metrics-port=9090"]

FROM env-server AS torch
# This index has torch's CPU build. Leave it empty for the CUDA build, which is several GB.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
USER 0
RUN PIP_EXTRA_INDEX_URL="$TORCH_INDEX" pip --python /opt/simyard install --no-cache-dir \
    -c /wheel/constraints.txt "$(echo /wheel/*.whl)[eval,s3]"
USER 10001

FROM torch AS learner
USER 0
RUN pip --python /opt/simyard install --no-cache-dir \
    -c /wheel/constraints.txt "$(echo /wheel/*.whl)[learner]"
USER 10001
CMD ["learner", "--store=/runs", "--listen=0.0.0.0:50052", "--metrics-port=9090"]

FROM torch AS evaluator
USER 0
RUN pip --python /opt/simyard install --no-cache-dir \
    -c /wheel/constraints.txt "$(echo /wheel/*.whl)[evaluator]"
USER 10001
CMD ["evaluator", "--store=/runs", "--listen=0.0.0.0:50053", "--metrics-port=9090"]
