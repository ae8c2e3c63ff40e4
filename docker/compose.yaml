name: featurestore

services:
  service:
    build:
      context: ..
      dockerfile: docker/cuda.Dockerfile
    command: [serve, features.zarr, --host, 0.0.0.0, --port, "8000"]
    environment:
      FEATURESTORE_TOKEN: ${FEATURESTORE_TOKEN:?set it to a long random text}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ${DATA:?set it to the folder that holds features.zarr}:/data
      - models:/models
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
      start_period: 5m
    restart: unless-stopped
    # Without a GPU, delete this section.
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  models:
