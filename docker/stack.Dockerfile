# A stack's image: a base, and the prefix that was built from the stack's lock.
# replicheck builds it; see docs/containers.md.
ARG BASE
FROM ${BASE}
ARG PREFIX
COPY ${PREFIX} /opt/stack
