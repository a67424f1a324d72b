# The default builder image: a shell on glibc 2.28, made only of conda-forge packages, so it needs no
# registry. Compilers and Pythons are mounted for each cell. An import test here meets the oldest
# system that a manylinux_2_28 wheel promises to run on.
#
# toolchain/image.py writes the context from the lock file's pins:
#   base/    bash, coreutils and the like
#   system/  glibc 2.28, libz, and the libstdc++ and libgcc_s of gcc 7
#   links/   /lib, as a link to /lib64
#
# Keep the syntax classic: the docker SDK has no BuildKit.
FROM scratch
LABEL org.wheelforge=image

COPY system/ /lib64/
COPY links/ /
COPY base/ /usr/

RUN ["/usr/bin/bash", "-ec", "export PATH=/usr/bin; \
    ln -s usr/bin /bin; ln -sf bash /usr/bin/sh; ln -sf gawk /usr/bin/awk; \
    mkdir -p /root /opt; mkdir -m 1777 /tmp; \
    echo 'root:x:0:0::/root:/bin/bash' > /etc/passwd; echo 'root:x:0:' > /etc/group"]

ENV PATH=/usr/bin
CMD ["/bin/bash"]
