# An example: this image has not been built or run by turnkeep's tests.
#
#   docker build -f deploy/Dockerfile -t turnkeep .
#
# It leaves out the embedded model and the agent CLIs. Add your own tools in an image on top of it.
# Install CLIs under /usr, where their sandbox sees them. Docker's default profile refuses bubblewrap
# its namespaces, so the sandbox is Landlock, which needs Linux 6.7 or later on the host.

FROM node:20-bookworm-slim AS console
WORKDIR /src
COPY clients/typescript/src clients/typescript/src
COPY clients/console clients/console
RUN rm -rf clients/console/node_modules && clients/console/build

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY scripts/build_hook.py scripts/
COPY server server
COPY --from=console /src/server server
COPY clients/python clients/python
# The last step keeps a copy of the built-in prices, which the server's user could not write.
RUN python -m venv /opt/turnkeep \
    && /opt/turnkeep/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/turnkeep/bin/python -m turnkeep_server.models.price_export > /dev/null

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home --home-dir /var/lib/turnkeep turnkeep
COPY --from=build /opt/turnkeep /opt/turnkeep
ENV PATH=/opt/turnkeep/bin:$PATH \
    TURNKEEP_CONFIG=/etc/turnkeep/turnkeep.toml
USER 10001
WORKDIR /var/lib/turnkeep
EXPOSE 50051 50052
# No shell, so that SIGTERM reaches the server and drains it.
ENTRYPOINT ["turnkeep"]
CMD ["serve"]
