FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /src/
COPY aibatch_celery /src/aibatch_celery
RUN pip install --no-cache-dir "/src[prices]" flower
COPY examples/tickets.py /app/
WORKDIR /app
USER nobody
