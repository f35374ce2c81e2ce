# `make image` builds this, and `make check-image` runs it.

# This image has the C compiler, make, and the OpenSSL and zlib headers that librdkafka needs.
FROM rust:1.95-bookworm AS build
# The JavaScript engine is in C, which takes clang to build for WebAssembly.
RUN rustup target add wasm32-unknown-unknown \
    && apt-get update \
    && apt-get install -y --no-install-recommends clang llvm
WORKDIR /src
COPY . .
# What /version and streaming_hub_build_info report. The build context has no .git to ask.
ARG BUILD_REVISION
# The `-o` options have make use the release binary, and neither build a debug one nor install Postgres.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --release --bin streaming-hub \
    && rm -rf target/plugins \
    && make -o build -o setup-build plugins HUB=target/release/streaming-hub \
    && install -D -s -m 0755 -t /out/usr/local/bin target/release/streaming-hub \
    && install -D -m 0644 -t /out/usr/share/streaming-hub/plugins target/plugins/*.wasm \
    && install -D -m 0644 -t /out/usr/share/doc/streaming-hub LICENSE

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 hub \
    && useradd --uid 65532 --gid 65532 --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin hub
COPY --from=build /out/ /
ARG BUILD_REVISION
LABEL org.opencontainers.image.title="Streaming Hub" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.revision="$BUILD_REVISION"
ENV STREAMING_HUB_PLUGIN_DIR=/usr/share/streaming-hub/plugins
# The hub writes no file, so the root can be read-only.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["streaming-hub"]
CMD ["serve"]
