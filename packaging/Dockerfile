# scripts/package builds this with Mayfly's own builder. It has no RUN, so it needs no VM.
FROM mayfly-base
COPY usr /usr
ENV HOME=/var/tmp TMPDIR=/var/tmp
LABEL org.opencontainers.image.title=Mayfly org.opencontainers.image.licenses=Apache-2.0
ENTRYPOINT ["tini", "--", "mayfly"]
CMD ["--help"]
