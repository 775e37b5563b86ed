# Finds the compiler, CUDA, MPI and verbs, says what is missing, and leaves each switch as 0 or 1.

$(foreach switch,CUDA MPI VERBS WERROR MAN,$(if $(filter-out 0 1,$($(switch))), \
	$(error $(switch) must be 0 or 1, not '$($(switch))')))

program = $(shell command -v $1 2>/dev/null)

ifeq ($(call program,$(firstword $(CC))),)
$(error there is no C compiler '$(CC)'; install the package build-essential)
endif

processor := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
cross := $(filter-out $(shell uname -m),$(processor))

# ---- CUDA

ifneq ($(CUDA),0)
cuda_required := $(filter 1,$(CUDA))$(CUDA_HOME)
cuda_home := $(or $(CUDA_HOME),$(patsubst %/bin/nvcc,%,$(realpath $(call program,nvcc))), \
	/usr/local/cuda)
nvcc := $(cuda_home)/bin/nvcc
cuda_release := $(shell $(nvcc) --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p')

ifneq ($(cross),)
cuda_problem := GPU code cannot be cross-built for $(processor); build on such a host
else ifeq ($(cuda_release),)
cuda_problem := there is no $(nvcc); install NVIDIA's package cuda-toolkit, or set CUDA_HOME
else ifneq ($(filter 10.% 11.% 12.0 12.1 12.2 12.3,$(cuda_release)),)
cuda_problem := $(nvcc) is release $(cuda_release); install 12.4 or later, or set CUDA_HOME
else ifeq ($(call program,$(firstword $(CXX))),)
cuda_problem := nvcc needs the C++ compiler '$(CXX)'; install the package g++
endif

ifeq ($(cuda_problem),)
override CUDA := 1
else ifneq ($(cuda_required),)
$(error $(cuda_problem) (CUDA=0 builds without GPU support))
else
$(warning building without CUDA, so GPUs cannot be tested: $(cuda_problem))
override CUDA := 0
endif
endif

ifeq ($(CUDA),1)
gencode_for = $(foreach gpu,$1,-gencode=arch=compute_$(gpu),code=sm_$(gpu))

# The kernels use nothing newer than sm_90, and its PTX serves every later GPU.
portable_gencode_for = $(call gencode_for,$1) -gencode=arch=compute_90,code=compute_90

ifeq ($(NVCC_GENCODE),)
known_gpus := $(shell $(nvcc) --list-gpu-code)

# For a machine without GPUs. Any other GPU must compile the PTX, which takes half a minute.
DEFAULT_GPUS ?= 80 90 100 120
default_gpus := $(patsubst sm_%,%,$(filter $(known_gpus),$(DEFAULT_GPUS:%=sm_%)))

# The local GPUs, if nvcc knows them all. The time limit is for a server whose driver hangs.
local_gpus := $(sort $(shell timeout 20 nvidia-smi --query-gpu=compute_cap --format=csv,noheader \
	2>/dev/null | sed -n 's/^\([0-9]*\)\.\([0-9]\)$$/\1\2/p'))
old_gpus := $(filter 3% 5% 6% 7%,$(local_gpus))
ifneq ($(old_gpus),)
$(warning Muster needs sm_80 or later, and will not run on this machine's $(old_gpus:%=sm_%))
local_gpus := $(filter-out $(old_gpus),$(local_gpus))
endif
unknown_gpus := $(filter-out $(known_gpus),$(local_gpus:%=sm_%))
ifneq ($(unknown_gpus),)
$(warning CUDA $(cuda_release) cannot compile for this machine's $(unknown_gpus); \
	building for $(default_gpus:%=sm_%) and PTX)
local_gpus :=
endif
override NVCC_GENCODE := $(or $(call gencode_for,$(local_gpus)),$(call portable_gencode_for,$(default_gpus)))
endif

# A toolkit that a distribution put in /usr needs no search path, and -isystem would break libc's.
cuda_includes := $(addprefix -isystem ,$(filter-out /usr/include,$(cuda_home)/include))

# The launch stubs that nvcc writes need a few functions of the C++ runtime.
cxx_runtime := $(or $(filter /%,$(shell $(CXX) -print-file-name=libstdc++.a)),-lstdc++)
cuda_libraries := $(addprefix -L,$(wildcard $(cuda_home)/lib64 $(cuda_home)/lib)) \
	-lcudart_static $(cxx_runtime)
endif

# ---- MPI

ifneq ($(MPI),0)
ifneq ($(MPI_HOME),)
mpi_include_folders := $(MPI_HOME)/include
mpi_library_folders := $(wildcard $(MPI_HOME)/lib $(MPI_HOME)/lib64)
mpi_problem := there is no $(MPI_HOME)/include/mpi.h; correct MPI_HOME
else ifneq ($(cross),)
mpi_problem := a cross build needs MPI_HOME to name an MPI for $(processor)
else
mpi_include_folders := $(shell mpicc --showme:incdirs 2>/dev/null)
mpi_library_folders := $(shell mpicc --showme:libdirs 2>/dev/null)
mpi_problem := Open MPI was not found; install the packages libopenmpi-dev and openmpi-bin, \
	or set MPI_HOME
endif

ifneq ($(wildcard $(mpi_include_folders:%=%/mpi.h)),)
override MPI := 1
mpi_includes := $(addprefix -isystem ,$(filter-out /usr/include,$(mpi_include_folders)))
mpi_libraries := $(foreach folder,$(mpi_library_folders),-L$(folder) -Wl,-rpath,$(folder)) -lmpi
else ifneq ($(filter 1,$(MPI))$(MPI_HOME),)
$(error $(mpi_problem) (MPI=0 builds without MPI))
else
$(warning building without MPI: $(mpi_problem))
override MPI := 0
endif
endif

# ---- Verbs, of which only the header is needed: programs load the library when they run

ifneq ($(VERBS),0)
verbs_problem := there is no infiniband/verbs.h of rdma-core 34 or later; install the package \
	libibverbs-dev
ifneq ($(shell $(CC) $(EXTRA_CFLAGS) -E -include infiniband/verbs.h -x c /dev/null 2>/dev/null | \
	grep -m 1 ibv_reg_dmabuf_mr),)
override VERBS := 1
else ifeq ($(VERBS),1)
$(error $(verbs_problem) (VERBS=0 builds without RDMA))
else
$(warning building without RDMA: $(verbs_problem))
override VERBS := 0
endif
endif

# ---- Jansson for the programs, Expat for the library too, and Criterion for the tests

# $(call require_header,HEADER,MESSAGE)
require_header = @$(CC) $(c_flags) -E -include $1 -x c /dev/null >/dev/null 2>&1 || \
	{ echo '$(strip $2)' >&2; exit 1; }

# Linked in where it can be, so that the programs run on hosts that lack the package.
jansson_libraries := $(or $(filter /%,$(shell $(CC) -print-file-name=libjansson.a)),-ljansson)

# Likewise, if the archive was compiled to go into a shared library.
expat_archive := $(filter /%,$(shell $(CC) -print-file-name=libexpat.a))
expat_libraries := $(or $(if $(expat_archive),$(shell $(CC) -shared -u XML_Parse $(expat_archive) \
	-z text -o /dev/null 2>/dev/null && echo $(expat_archive))),-lexpat)

.PHONY: have-jansson have-expat have-criterion
have-expat:
	$(call require_header,expat.h,Muster needs Expat; install the package libexpat1-dev)

have-jansson:
	$(call require_header,jansson.h,the benchmarks need Jansson; install the package libjansson-dev)

have-criterion:
	$(call require_header,criterion/criterion.h, \
		the tests need Criterion; install the package libcriterion-dev)
