# From the repository's root: docker build --file deploy/Dockerfile --tag walmask .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin walmask

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/walmask walmask
COPY --from=build /source/target/release/walmask /usr/local/bin/walmask
USER 10001:10001
# The default config, config.toml, is found here, so `docker exec … walmask status` needs no flag.
WORKDIR /etc/walmask
VOLUME /var/lib/walmask
EXPOSE 9187
ENTRYPOINT ["walmask"]
CMD ["run", "--log-format", "json"]
