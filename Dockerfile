FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package trueup-cli --no-default-features

FROM debian:bookworm-slim
# The roots for a member cluster or a cloud with a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/trueup /usr/local/bin/trueup
# Numeric, or the kubelet can't check the Deployment's runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["trueup"]
CMD ["run"]
