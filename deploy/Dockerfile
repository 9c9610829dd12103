# The operator's image. From the top of the repository: docker build -f deploy/Dockerfile -t NAME .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Static, so that the image needs no libraries.
RUN cargo rustc --release --locked -p kreach --bin kreach -- -C target-feature=+crt-static

FROM scratch
# For the clouds' APIs. The cluster's own CA comes with the service account.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/LICENSE /usr/share/doc/kreach/LICENSE
COPY --from=build /src/target/release/kreach /usr/local/bin/kreach
# The user, the port and the command are those of `kreach operator manifests`, which looks for `kreach` on PATH.
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["kreach"]
CMD ["operator"]
