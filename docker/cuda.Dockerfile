# Extraction and the service. Build from the repository's root, and run with --gpus all.
# The wheels of torch and faiss-gpu bring their own CUDA libraries, so the host needs only NVIDIA's driver.
# Only for x86-64, since faiss-gpu has no wheel for ARM.
FROM python:3.13-slim

ENV PIP_NO_CACHE_DIR=1 FEATURESTORE_CACHE=/tmp/featurestore HF_HOME=/models NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --create-home --uid 1000 featurestore && install -d -m 1777 /models
WORKDIR /src
COPY . .
# Both FAISS packages install the module `faiss`, so one must go before the other comes. The wheel of
# pillow-heif has GPL code, which the image must not carry.
# hadolint ignore=DL3013
RUN pip install ".[extract,serve]" && pip uninstall --yes faiss-cpu pillow-heif && pip install faiss-gpu==1.15.1

USER 1000
WORKDIR /data
ENTRYPOINT ["featurestore"]
CMD ["--help"]
