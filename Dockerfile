FROM rust:1.95-bookworm AS build
WORKDIR /build
# .dockerignore lists what the build reads.
COPY . .
RUN cargo build --release --locked

# Not distroless: Heroku starts a dyno's command through a shell.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/sidefetch /usr/local/bin/
WORKDIR /app
# The brackets make sidefetch.toml optional.
COPY LICENSE sidefetch.tom[l] ./
# For SIDEFETCH_DATA. A new volume that is mounted here takes this owner.
RUN install -d -o 65534 -g 65534 -m 700 /data
# A number, so that Kubernetes can tell that it is not root.
USER 65534:65534
ENV PORT=6001
EXPOSE 6001
CMD ["sidefetch", "serve"]
