#!/bin/sh
# A step of the Dockerfile: removes from the image what fimjob never loads. Do not run it anywhere else.
set -eu
[ -f /src/requirements.txt ] || { echo "this runs only in the image's build" >&2; exit 2; }
path() { python -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
stdlib=$(path stdlib)
cd "$(path purelib)"

# Arrow's clients of object stores and of Flight (obstore and gRPC do that work), and what builds extensions against it.
rm -rf pyarrow/libarrow_flight* pyarrow/libarrow_python_flight* pyarrow/_flight.* pyarrow/include pyarrow/src \
  pyarrow/libarrow_s3.* pyarrow/_s3fs.* pyarrow/libarrow_gcs.* pyarrow/_gcsfs.* pyarrow/libarrow_azure.* pyarrow/_azurefs.* \
  pyarrow/libarrow_python*.so pyarrow/libarrow_python*.so.*.*
# fimjob talks to Kubernetes in plain dictionaries, and so needs none of the generated classes.
rm -rf kubernetes/aio
find kubernetes/client/api kubernetes/client/models -name '*.py' ! -name __init__.py -delete
rm -rf numba/cuda numpy/distutils numpy/f2py
rm -f olefile/olefile2.py # for Python 2, so it would not compile
find numba numpy pyarrow -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.pyi' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.a' \) -delete

# Debugging symbols. The libraries under *.libs were patched after linking, and strip would damage them.
apt-get update -qq
apt-get install -y -qq --no-install-recommends binutils >/dev/null
find . -type f \( -name '*.so' -o -name '*.so.*' \) ! -path '*.libs/*' -exec strip --strip-unneeded {} +
apt-get purge -y -qq --auto-remove binutils >/dev/null

# Nothing is installed, built or administered in a pod. A shell and coreutils stay, and dpkg's list, for scanners.
rm -rf pip pip-* setuptools setuptools-* _distutils_hack distutils-precedence.pth pkg_resources wheel wheel-* \
  /usr/lib/python3/dist-packages /usr/share/python-wheels /usr/local/bin/pip* /usr/bin/pip*
(cd "$stdlib" && rm -rf distutils ensurepip idlelib lib2to3 pydoc_data test)
for package in apt bash diffutils dpkg login mount ncurses-bin openssl passwd perl-base util-linux util-linux-extra; do
  dpkg --listfiles $package 2>/dev/null | grep '/s\?bin/.' || true
done >/src/programs
xargs rm -f </src/programs
rm -rf /usr/sbin/* /usr/bin/perl* /usr/lib/apt /var/lib/apt /var/lib/dpkg/info /var/cache/* /var/log/* /src \
  /usr/share/info /usr/share/locale /usr/share/man /usr/share/perl*
for library in gconv security perl libperl libapt libdb- libgcrypt libgnutls libp11-kit libsystemd libunistring; do
  rm -rf /usr/lib/*-linux-gnu/$library*
done
find /usr/share/doc ! -type d ! -name copyright -delete

# A pod's root is read-only, so bytecode that is not made here would be made again at every start.
python -m compileall -q -j 0 "$stdlib" .
