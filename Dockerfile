# One image for the operator, the jobs' pods and the command.

# The list alone is passed on, so that other edits of pyproject.toml do not repeat the slow steps.
FROM python:3.15-slim AS requirements
COPY pyproject.toml /
RUN python -c 'import tomllib; p = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
x = p["optional-dependencies"]; print(*p["dependencies"], *x["cluster"], *x["delta"], *x["excel"], sep="\n")' > /requirements.txt

FROM python:3.15-slim AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY --from=requirements /requirements.txt /src/
COPY constraints.txt /src/
RUN pip install --no-compile --only-binary :all: --constraint /src/constraints.txt --requirement /src/requirements.txt

FROM dependencies AS trimmed
COPY scripts/trim_libraries.sh /src/
RUN sh /src/trim_libraries.sh

# The kernels for each CPU level. This is the slow step, so it depends only on their source.
FROM dependencies AS kernels
COPY worker/fimjob/errors.py /src/fimjob/
COPY worker/fimjob/system /src/fimjob/system
COPY worker/fimjob/kernels /src/fimjob/kernels
# --host-only compiles a third as much, for an image that runs only on this machine.
ARG KERNEL_OPTIONS=
RUN cd /src && python -m fimjob.kernels.build $KERNEL_OPTIONS /kernels

FROM kernels AS package
COPY . /src
RUN FIMJOB_WHEEL_KERNELS=/kernels pip install --no-deps --no-warn-script-location --root /package /src

# A file that a later layer removes would still be pulled, so the trimmed system is copied into one new layer.
FROM scratch
COPY --from=trimmed / /
COPY --from=package /package /
ENV PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:65532
# The build fails here if the trimming removed a module that is imported, or if the kernels do not match the source.
RUN python -B -c 'import fimjob_operator.__main__, fimjob.cluster.worker, fimjob.runtime.execute, \
deltalake, kubernetes.stream, numba, obstore, olefile, pyarrow.csv, pyarrow.json, pyarrow.parquet, python_calamine; \
from fimjob.kernels import cache; assert all(map(cache.find_archive, cache.list_subpackages()))'
ENTRYPOINT ["fimjob"]
