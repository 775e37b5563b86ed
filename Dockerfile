# Muster with Open MPI and rdma-core. docs/guides/install.md has the flags that `docker run` needs.
ARG CUDA_RELEASE=13.0.1

FROM nvidia/cuda:${CUDA_RELEASE}-devel-ubuntu24.04 AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential help2man libexpat1-dev libibverbs-dev libjansson-dev \
        libopenmpi-dev openmpi-bin xz-utils \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /muster
COPY . .
ARG DIST_GPUS="80 90 100 120"
RUN make -j"$(nproc)" dist DIST_GPUS="$DIST_GPUS" \
    && mkdir /opt/muster \
    && tar -xf build/muster-*.tar.xz -C /opt/muster --strip-components=1

# The CUDA runtime is linked in. This image tells NVIDIA's container toolkit which driver it needs.
FROM nvidia/cuda:${CUDA_RELEASE}-base-ubuntu24.04
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers libexpat1 libibverbs1 openmpi-bin \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/muster /opt/muster
RUN echo /opt/muster/lib >/etc/ld.so.conf.d/muster.conf && ldconfig
ENV PATH=/opt/muster/bin:$PATH \
    OMPI_ALLOW_RUN_AS_ROOT=1 \
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
WORKDIR /results
CMD ["muster", "doctor"]
