# Every analysis, without torch. Build from the repository's root.
FROM python:3.13-slim

ENV PIP_NO_CACHE_DIR=1 FEATURESTORE_CACHE=/tmp/featurestore
RUN useradd --create-home --uid 1000 featurestore
WORKDIR /src
COPY . .
RUN pip install .

USER 1000
WORKDIR /data
ENTRYPOINT ["featurestore"]
CMD ["--help"]
