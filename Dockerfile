FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --package farebox && cp target/release/farebox /farebox

FROM debian:bookworm-slim
# Debian keeps only the newest version of a package, so a pinned one would stop installing.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/farebox
COPY --from=build /farebox /usr/local/bin/farebox
USER 10001:10001
WORKDIR /var/lib/farebox
VOLUME /var/lib/farebox
EXPOSE 8402
HEALTHCHECK --interval=5s --start-period=60s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8402/readyz"]
ENTRYPOINT ["farebox"]
CMD ["serve", "--data", "/var/lib/farebox", "--listen", "0.0.0.0:8402"]
