# Any image with Python 3.15 or newer and its venv module will do.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
RUN python3 -m venv /opt/noiseridge \
    && /opt/noiseridge/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE_IMAGE}
COPY --from=build /opt/noiseridge /opt/noiseridge
ENV PATH=/opt/noiseridge/bin:$PATH PYTHONDONTWRITEBYTECODE=1 NOISERIDGE_PORT=8000
USER 65532:65532
EXPOSE 8000
HEALTHCHECK --start-period=20s --timeout=5s \
    CMD ["python3", "-c", "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:%s/healthz' % os.environ['NOISERIDGE_PORT'])"]
ENTRYPOINT ["noiseridge"]
CMD ["serve", "--host", "0.0.0.0"]
