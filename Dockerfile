ARG BASE=python:3.11-slim

FROM ${BASE} AS dependencies
ENV PATH=/opt/daemonfit/bin:$PATH PYTHONUNBUFFERED=1
COPY constraints.txt pyproject.toml /opt/daemonfit/source/
# A pod logs in by its service account, so the kubernetes package and all that it brings are left out.
# The official base has no byte code, so a read-only container would compile the standard library at every start.
RUN cd /opt/daemonfit \
 && python3 -m venv . \
 && python3 -c 'import tomllib; print(*tomllib.load(open("source/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
      | grep -v '^kubernetes\b' >source/requirements.txt \
 && bin/pip install --no-cache-dir --no-compile --constraint source/constraints.txt --requirement source/requirements.txt \
 && bin/pip uninstall --yes pip setuptools \
 && bin/python -m compileall -q -o 2 lib \
 && bin/python -m compileall -q -o 2 -x '/(site-packages|tests?|idlelib|lib2to3|tkinter|turtledemo)/' \
      "$(bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# A kubelet passes on only the user's number, and the runtime looks its group up here.
RUN echo daemonfit:x:65532:65532::/nonexistent:/usr/sbin/nologin >>/etc/passwd && echo daemonfit:x:65532: >>/etc/group
USER 65532:65532
ENTRYPOINT ["daemonfit"]

FROM ${BASE} AS package
WORKDIR /source
COPY LICENSE pyproject.toml ./
# An empty README keeps the image from changing with the real one.
RUN touch README.md \
 && python3 -m venv /tools \
 && python3 -m venv --without-pip /opt/daemonfit \
 && python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' \
      >requirements.txt \
 && /tools/bin/pip install --no-cache-dir --requirement requirements.txt
COPY agent agent
# `from-vpa` reads which fields a policy has.
COPY daemonset/chart/crds/sizingpolicies.yaml daemonset/chart/crds/
RUN /tools/bin/pip wheel --no-cache-dir --no-deps --no-build-isolation . \
 && /tools/bin/pip --python /opt/daemonfit/bin/python install --no-cache-dir --no-compile --no-deps ./*.whl \
 && python3 -m compileall -q -o 2 /opt/daemonfit/lib

FROM dependencies
# aiohttp would load every public authority at import, for 2 MiB. OpenSSL still finds each in /etc/ssl/certs on demand.
ENV SSL_CERT_FILE=/dev/null
# Docstrings and the columns of tracebacks would take memory on every node. The byte code above is compiled to match.
ENV PYTHONOPTIMIZE=2 PYTHONNODEBUGRANGES=1
COPY --from=package /opt/daemonfit /opt/daemonfit
