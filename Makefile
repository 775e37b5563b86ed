# Builds Muster. docs/reference/building.md describes the targets and variables.

BUILDDIR ?= build
PREFIX ?= /usr/local
FUZZ_CC ?= clang

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.PHONY: all tests fuzzers objects ptx clean FORCE
all:

ifneq ($(words $(BUILDDIR)),1)
$(error BUILDDIR must name one folder, without spaces)
endif

# An archive goes to other hosts, so it lacks only what was turned off on purpose.
ifneq ($(filter dist,$(MAKECMDGOALS)),)
$(foreach switch,CUDA MPI VERBS,$(eval $(switch) ?= 1))
endif

ifneq ($(MAKECMDGOALS),clean)
include mk/detect.mk
endif
include mk/compile.mk

# ---- Sources

walk = $(foreach entry,$(sort $(wildcard $(addsuffix /*,$1))),$(entry) $(call walk,$(entry)))
absent := $(if $(filter 0,$(CUDA)),%.cu %_cuda.c tests/virtual_server/cuda/%) \
	$(if $(filter 0,$(MPI)),%_mpi.c) $(if $(filter 0,$(VERBS)),%_verbs.c tests/verdicts/%)
chosen := $(if $(ONLY),$(addsuffix %,$(ONLY)),%)
sources := $(filter $(chosen),$(filter-out $(absent), \
	$(filter %.c %.cu,$(call walk,src verifiable tests))))
sources_in = $(filter $(addsuffix %,$1),$(sources))
objects_in = $(patsubst %,$(BUILDDIR)/obj/%.o,$(call sources_in,$1))

library_objects := $(call objects_in,src/common/ src/topology/ src/kernels/ src/transport/ \
	src/engine/)
nccl_objects := $(call objects_in,src/nccl/)
profiler_objects := $(call objects_in,src/profiler/ $(addprefix src/common/,record/ cgroup error host \
	parse threads))
harness_objects := $(filter-out $(call objects_in,src/perf/main.c), \
	$(call objects_in,src/perf/ src/launch/ src/formats/ src/counters/ verifiable/))
command_main_object := $(call objects_in,src/tools/muster.c)
command_objects := $(filter-out $(command_main_object) $(call objects_in,src/tools/bench/), \
	$(call objects_in,src/tools/))
test_objects := $(filter-out $(call objects_in,tests/fuzz/ tests/mocks/ tests/scripts/ \
	tests/fleets/main.c tests/proxy_rate/ tests/verdicts/main.c tests/virtual_server/), \
	$(call objects_in,tests/)) \
	$(filter %_test.c.o,$(call objects_in,tests/virtual_server/))

# ---- Products

version := $(shell sed -n 's/.*define MUSTER_VERSION "\(.*\)"/\1/p' include/muster.h)
major := $(firstword $(subst ., ,$(version)))
library_links := $(BUILDDIR)/libmuster.so $(BUILDDIR)/libmuster-nccl.so
library_files := $(library_links:%=%.$(version))
profiler := $(BUILDDIR)/libnccl-profiler-muster.so
nccl_alias := muster-nccl/libnccl.so.2
names := $(basename $(notdir $(call sources_in,src/perf/benchmarks/ src/perf/comm_ops/comm_ops.c)))
benchmarks := $(names:%=$(BUILDDIR)/%_perf$(NAME_SUFFIX))
benchmark_exports := -Wl,--dynamic-list=mk/benchmark.list
mocks := $(patsubst tests/mocks/%.c,$(BUILDDIR)/mocks/lib%.so,$(call sources_in,tests/mocks/))
fuzzers := $(patsubst tests/%.c,$(BUILDDIR)/%,$(filter %_fuzz.c,$(call sources_in,tests/fuzz/)))
tools := $(BUILDDIR)/copy_rate $(BUILDDIR)/verify_time
products := $(benchmarks) $(BUILDDIR)/muster $(library_links) $(BUILDDIR)/$(nccl_alias) $(tools) \
	$(profiler) $(BUILDDIR)/perf_series $(BUILDDIR)/burn_targets
ptx_files := $(patsubst src/kernels/%.cu,$(BUILDDIR)/ptx/%.ptx,$(filter src/kernels/%.cu,$(sources)))

all: $(products)
fake_nccl := $(if $(call sources_in,tests/profiler/),$(BUILDDIR)/mocks/libfake_nccl.so $(profiler))
tests: $(BUILDDIR)/muster_tests $(mocks) $(fake_nccl) \
	$(if $(ONLY),,$(products) $(BUILDDIR)/fleet_campaign \
		$(if $(filter 0,$(VERBS)),,$(BUILDDIR)/verdict_campaign $(BUILDDIR)/proxy_rate))
objects: $(sources:%=$(BUILDDIR)/obj/%.o)
ptx: $(ptx_files)

# The benchmark programs differ only in the name that main looks up.
main_objects := $(names:%=$(BUILDDIR)/obj/main/%.o)
$(main_objects): $(BUILDDIR)/obj/main/%.o: src/perf/main.c $(BUILDDIR)/flags/c
	$(call announce,CC,$@)
	$(quiet)$(CC) $(c_flags) -DBENCHMARK_NAME='"$*"' $(dependencies) -c $< -o $@

$(benchmarks): $(BUILDDIR)/%_perf$(NAME_SUFFIX): $(BUILDDIR)/obj/main/%.o \
		$(harness_objects) $(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(tools): $(BUILDDIR)/%: $(BUILDDIR)/obj/src/tools/bench/%.c.o \
		$(call objects_in,src/common/ verifiable/) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections)

$(BUILDDIR)/perf_series: $(call objects_in,src/tools/bench/perf_series.c) $(harness_objects) \
		$(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(BUILDDIR)/burn_targets: $(call objects_in,src/tools/bench/burn_targets.c \
		$(addprefix src/tools/burn/,cublaslt device_load kernels_ results sensors)) \
		$(harness_objects) $(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(BUILDDIR)/muster: $(command_main_object) $(command_objects) $(harness_objects) \
		$(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(BUILDDIR)/muster_tests: $(test_objects) $(command_objects) $(harness_objects) \
		$(nccl_objects) $(library_objects) $(BUILDDIR)/flags/link
	$(call link,$(mpi_libraries) $(jansson_libraries) -lcriterion)

$(BUILDDIR)/fleet_campaign: $(filter-out %_test.c.o,$(call objects_in,tests/fleets/)) \
		$(command_objects) $(harness_objects) $(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(BUILDDIR)/verdict_campaign: $(filter-out %_test.c.o,$(call objects_in,tests/verdicts/ \
		tests/support/fake_ tests/transport/net/verbs/fake_ tests/support/temp_folder.c)) $(command_objects) \
		$(harness_objects) $(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(BUILDDIR)/proxy_rate: $(call objects_in,tests/proxy_rate/ tests/transport/net/verbs/fake_ \
		tests/support/temp_folder.c $(addprefix src/tools/plan/,scenario server_preset)) \
		$(library_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections)

# Under -U, NCCL takes its profiler plug-in from the program.
$(benchmarks) $(BUILDDIR)/perf_series $(BUILDDIR)/muster_tests: private link_flags += $(benchmark_exports)

# nodelete: a bootstrap root's thread may outlive the last call, and dlclose must not unmap its code.
library_flags = -shared -z nodelete $(if $(SANITIZE),,-z defs) \
	-Wl,-soname,$*.so.$(major),--version-script=mk/$*.map,--gc-sections
$(library_files): $(BUILDDIR)/%.so.$(version): $(library_objects) mk/%.map $(BUILDDIR)/flags/link
	$(call link,$(library_flags))

# It holds the whole engine, so that one file can be preloaded, and its calls of its own functions
# must not reach an NCCL in the same process.
$(BUILDDIR)/libmuster-nccl.so.$(version): $(nccl_objects)
nccl_flags = -Wl,-Bsymbolic,--auxiliary,'$$ORIGIN/$(nccl_alias)'
$(BUILDDIR)/libmuster-nccl.so.$(version): private library_flags += $(nccl_flags)

# The loader takes the first library with a soname for all who ask for that name. This empty one has
# NCCL's soname, and a search of it goes on in libmuster-nccl.so, which loads it. It has a folder of
# its own, because ldconfig would make any such library in lib/ the system's NCCL.
define make_alias
$(call announce,LINK,$@)
$(quiet)$(CC) -shared -nostdlib -z nodelete $(LDFLAGS) \
	-Wl,-soname,$(@F),-rpath,'$$ORIGIN/..',--no-as-needed $< -o $@
endef
$(BUILDDIR)/$(nccl_alias): $(BUILDDIR)/libmuster-nccl.so
	$(make_alias)

# nodelete: NCCL closes the plug-in with its last communicator, while the plug-in's thread may run.
$(profiler): private libraries := -ldl -lm
$(profiler): $(profiler_objects) mk/libnccl-profiler-muster.map $(BUILDDIR)/flags/link
	$(call link,-shared -z nodelete $(if $(SANITIZE),,-z defs) \
		-Wl$(comma)--version-script=$(filter %.map,$^)$(comma)--gc-sections)

make_links = $(quiet)ln -sf $(<F) $@.$(major) && ln -sf $(@F).$(major) $@
$(library_links): %: %.$(version)
	$(make_links)

$(mocks): $(BUILDDIR)/mocks/lib%.so: $(BUILDDIR)/obj/tests/mocks/%.c.o $(BUILDDIR)/flags/link
	$(call link,-shared)

$(BUILDDIR)/mocks/libfake_nccl.so: $(call objects_in,tests/profiler/fake_nccl.c \
		tests/profiler/loaded_plugin.c) $(BUILDDIR)/flags/link
	$(call link,-shared)

# libFuzzer needs all code compiled by clang with its counters, so that build has its own folder.
ifeq ($(findstring fuzzer,$(SANITIZE)),)
fuzzers:
	$(quiet)$(MAKE) --no-print-directory BUILDDIR=$(BUILDDIR)/variants/fuzz CC=$(FUZZ_CC) CUDA=0 \
		MPI=0 SANITIZE=fuzzer-no-link,address,undefined fuzzers
else
fuzzers: $(fuzzers)
endif

$(fuzzers): $(BUILDDIR)/%: $(BUILDDIR)/obj/tests/%.c.o $(library_objects) \
		$(filter-out %_fuzz.c.o,$(call objects_in,tests/fuzz/)) $(BUILDDIR)/flags/link
	$(call link,-fsanitize=fuzzer $(jansson_libraries))

$(BUILDDIR)/fuzz/record_fuzz: $(call objects_in,$(addprefix src/tools/analyze/,call_order.c \
	comm_analysis.c first_loss.c job.c job_analysis.c late_ranks.c record_digest.c record_index.c) \
	src/formats/text_format.c)

$(BUILDDIR)/fuzz/runs_fuzz $(BUILDDIR)/fuzz/check_fuzz: $(call objects_in,src/tools/readers/ \
	src/perf/benchmark src/perf/workload/ \
	src/tools/judge/curves/ $(addprefix src/tools/judge/thresholds/,expect published_) \
	$(addprefix src/tools/compare/,print run_files) \
	src/tools/check/print src/formats/text_)

$(call objects_in,tests/mocks/ tests/profiler/fake_nccl.c): private c_flags += -fvisibility=default
$(call objects_in,src/topology/): | have-expat
$(call objects_in,src/launch/child_process.c): private c_flags += -DNAME_SUFFIX='"$(NAME_SUFFIX)"'
$(call objects_in,src/launch/child_process.c): $(BUILDDIR)/flags/suffix
$(test_objects): | have-criterion
$(command_main_object) $(command_objects) $(call objects_in,src/perf/ src/launch/ src/formats/ \
	src/counters/ tests/counters/ tests/perf/ tests/launch/ tests/formats/ tests/tools/ \
	tests/fleets/ tests/verdicts/ tests/virtual_server/ src/tools/bench/perf_series.c tests/fuzz/runs_fuzz.c \
	tests/fuzz/check_fuzz.c tests/fuzz/record_fuzz.c): | have-jansson

include mk/virtual.mk
include mk/install.mk
include mk/dist.mk

# BUILDDIR may hold other things, so only what make and scripts/test put there is removed.
clean:
	rm -rf $(addprefix $(BUILDDIR)/,obj flags ptx mocks variants virtual rxe-vm promtool muster_tests proxy_rate \
		verdict_campaign libmuster.so* libmuster-nccl.so* muster-nccl manuals portable unpacked \
		fleet_campaign muster-*.tar.xz) $(products)

-include $(sources:%=$(BUILDDIR)/obj/%.d) $(main_objects:.o=.d) $(ptx_files:.ptx=.d)
