ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /tools && /tools/bin/pip install --no-cache-dir "uv>=0.14,<0.15"
ENV UV_PROJECT_ENVIRONMENT=/app UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# The dependencies get a layer of their own, since they change less often than the code.
COPY pyproject.toml uv.lock ./
RUN /tools/bin/uv sync --frozen --no-dev --all-extras --no-install-project
COPY README.md ./
COPY models models
COPY service service
RUN /tools/bin/uv sync --locked --no-dev --all-extras --no-editable && rm /app/.lock

FROM ${BASE}
RUN useradd --uid 10001 --home-dir /data --no-create-home nextbar \
    && install -d -o nextbar -g nextbar -m 700 /data
COPY --from=build /app /app
ENV PATH=/app/bin:$PATH \
    NEXTBAR_HOST=0.0.0.0 \
    NEXTBAR_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernels \
    TMPDIR=/data
USER 10001:10001
WORKDIR /data
# A new volume starts as a copy of /data. On another kind of processor they are compiled again.
RUN python -c "from nextbar.engine.warmup import warm_up; warm_up()"
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=90s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.getenv(\"NEXTBAR_PORT\", 8000)}/healthz')"]
ENTRYPOINT ["nextbar"]
CMD ["serve"]
