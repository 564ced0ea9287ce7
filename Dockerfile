FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/dandelion

FROM debian:trixie-slim
# The certificates are for HTTPS, and the next three are for the system layer.
# The rest is the Python for scripts that come without one.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates media-types netbase tzdata python3 libpython3.13 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 1000 -g 1000 /data
COPY --from=build /source/target/release/dandelion /usr/local/bin/
USER 1000:1000
ENV DANDELION_LISTEN=0.0.0.0:8080 DANDELION_DATA_DIR=/data XDG_CACHE_HOME=/data/cache
# With /tmp as a volume too, the root file system can be read-only.
VOLUME /data /tmp
EXPOSE 8080
ENTRYPOINT ["dandelion"]
CMD ["serve"]
