# docker build -t asa-garage .
# docker run --rm -v "$PWD/data:/home/asa/data" --user "$(id -u)" asa-garage train maze-bot
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libosmesa6 python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/asa/bin:$PATH MUJOCO_GL=osmesa
# For another package index, pass --build-arg PIP_INDEX_URL=...
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_TRUSTED_HOST
COPY constraints.txt LICENSE pyproject.toml README.md setup.py /tmp/source/
COPY src/asa_garage /tmp/source/src/asa_garage
RUN python3 -m venv /opt/asa \
    && pip install --no-cache-dir -c /tmp/source/constraints.txt "/tmp/source[mujoco]" \
    && rm -rf /tmp/source

# Kernels are compiled for a generic CPU level, not the build host's CPU, so that the cache is
# portable. It is writable by every user.
ENV NUMBA_CACHE_DIR=/var/cache/asa MPLCONFIGDIR=/var/cache/asa/matplotlib
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU} NUMBA_CPU_FEATURES=
RUN for task in maze-bot coin-gatherer; do \
        asa train $task --out /tmp/$task --iterations 4 --set asa.trigger=fixed \
            --set "asa.trigger_at=[1]" --set asa.probation=1 --set asa.min_count=1 \
            --set skill.budget=30000 && rm -r /tmp/$task || exit 1; \
    done \
    && chmod -R a+rwX /var/cache/asa \
    && useradd --create-home --uid 1000 asa \
    && install -d -o asa /home/asa/data \
    && chmod a+rx /home/asa

USER asa
WORKDIR /home/asa
VOLUME /home/asa/data
ENTRYPOINT ["asa"]
CMD ["--help"]
