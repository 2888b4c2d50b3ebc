# Release 0.3.1 on the libraries of today's image, to upgrade from. The context is a checkout of that release.
# Its own Dockerfile would install the same libraries again, and compile for processors that this machine is not.
ARG IMAGE
FROM ${IMAGE}
COPY worker/fimjob /old/fimjob
COPY operator/fimjob_operator /old/fimjob_operator
ENV PYTHONPATH=/old FIMJOB_KERNELS=/old/kernels
USER 0
RUN python -c 'import pathlib; from fimjob.kernels import build; from fimjob.system import cpu; \
build.levels = lambda: [cpu.best_level(cpu.host_flags())]; build.bake(pathlib.Path("/old/kernels"))' \
    && python -m compileall -q /old && chmod -R a+rX /old
# That release's image had Python 3.11, whose TLS default accepts an older cluster's certificates. Restore that default.
RUN echo 'import ssl; ssl.VERIFY_X509_STRICT = ssl.VERIFY_DEFAULT' > /old/sitecustomize.py \
    && chmod a+r /old/sitecustomize.py
USER 65532:65532
