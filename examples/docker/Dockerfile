# Tunes a model while the image is built, so that every host starts with the winner.
# From the repository's root, where DIR holds model.onnx, policy.yaml and samples/:
#
#   docker build -f examples/docker/Dockerfile --build-context model=DIR .
FROM python:3.11-slim
RUN --mount=target=/src,rw pip install --no-cache-dir "/src[cpu,quantize]"

WORKDIR /app
COPY examples/docker/serve.py ./
COPY --from=model model.onnx policy.yaml ./
# A stored model is never more readable than its source, and the service is not root.
RUN chmod -R a+rX /app
ENV ORT_POLICY=/app/policy.yaml

# The samples are mounted, so they stay out of the image. A busy builder fails this step.
RUN --mount=from=model,source=samples,target=/samples \
    ort-policy tune model.onnx --inputs /samples --cache-dir /app/cache --require-settled

# A host with other cores tunes only the threads, and keeps the result in the first folder.
RUN install -d -o nobody /scratch
ENV ORT_POLICY_CACHE_DIR=/scratch:/app/cache
USER nobody
CMD ["python", "serve.py"]
