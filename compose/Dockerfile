# Every role, with Java and Kafka already fetched. Build from the repository's root:
#   docker build -f compose/Dockerfile -t rota .
# BASE may be any Debian image with Python 3.11 or later, and its venv module.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends default-jre-headless maven
COPY . /source
RUN python3 -m venv /opt/rota \
    && /opt/rota/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[all]"
RUN ROTA_CACHE=/var/cache/rota /opt/rota/bin/python -m rota.local.kafka.distribution

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends default-jre-headless \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rota \
    && install -d -o rota -g rota /etc/rota /var/lib/rota /var/lib/rota-blobs
COPY --from=build /opt/rota /opt/rota
COPY --from=build --chown=rota:rota /var/cache/rota /var/cache/rota
ENV PATH=/opt/rota/bin:$PATH ROTA_HOME=/var/lib/rota ROTA_CACHE=/var/cache/rota
USER rota
WORKDIR /home/rota
ENTRYPOINT ["rota"]
CMD ["up"]
