# The product's own object files, linked again for the virtual server. They are never installed.
# docs/internals/virtual-server.md describes it.

.PHONY: virtual virtual-no-kernels

ifeq ($(CUDA),0)
virtual virtual-no-kernels:
	@echo 'the virtual server needs a build with CUDA' >&2; exit 1
else

virtual := $(BUILDDIR)/virtual
virtual_library := $(virtual)/libvirtual-server.so
virtual_runtime := $(virtual)/libcudart.so.$(firstword $(subst ., ,$(cuda_release)))
virtual_fakes := $(call objects_in,tests/support/fake_server tests/support/fake_nvml.c)
virtual_kernel := $(call objects_in,tests/virtual_server/cuda/collective_simple.cu)
virtual_objects := $(filter-out %_test.c.o %_main.c.o %_main.cu.o $(virtual_kernel), \
	$(call objects_in,tests/virtual_server/))

# This kernel differs from the product's only in that it emulates the multimem instructions.
virtual_engine := $(virtual_kernel) \
	$(filter-out $(call objects_in,src/kernels/cuda/collective_simple.cu),$(library_objects))

virtual_benchmarks := $(names:%=$(virtual)/%_perf$(NAME_SUFFIX))
virtual_nccl := $(virtual)/libmuster-nccl.so
virtual_programs := $(virtual_benchmarks) \
	$(addprefix $(virtual)/,muster perf_series planted no-kernels/muster)

virtual: $(virtual_programs) $(virtual)/one_thread $(virtual)/$(nccl_alias) $(virtual)/write_tree

# For commands that launch no kernel. It saves the minutes that the second kernel takes to compile.
virtual-no-kernels: $(virtual)/no-kernels/muster $(virtual)/write_tree
tests: $(if $(ONLY),,virtual-no-kernels)

$(virtual_objects): private c_flags += -fvisibility=default

# A copy, so that the folder works on a machine without the toolkit.
$(virtual_runtime): $(BUILDDIR)/flags/cuda
	$(call announce,COPY,$@)
	$(quiet)cp "$$($(CC) $(addprefix -B,$(wildcard $(cuda_home)/lib64 $(cuda_home)/lib)) \
		-print-file-name=$(@F))" $@

$(virtual_library): private libraries := -Wl,--no-as-needed $(virtual_runtime) -Wl,--as-needed \
	$(cxx_runtime) -ldl -lrt -lm
$(virtual_library): $(virtual_objects) $(virtual_fakes) $(virtual_runtime) \
		$(call objects_in,src/common/threads.c src/common/error.c) $(BUILDDIR)/flags/link
	$(call link,-shared -z nodelete $(if $(SANITIZE),,-z defs) -Xlinker -soname=$(@F) \
		-Xlinker -rpath='$$ORIGIN')

$(virtual)/write_tree: private libraries :=
$(virtual)/write_tree: $(virtual_fakes) $(call objects_in,tests/virtual_server/write_tree_main.c \
		tests/virtual_server/profile.c tests/support/fake_sysfs.c tests/support/temp_folder.c) \
		$(BUILDDIR)/flags/link
	$(call link,)

# The library comes before the runtime, whose functions it replaces and then calls.
wrapped := $(shell sed -n 's/^[A-Za-z].*[ *]__wrap_\([a-z_]*\).*/\1/p' tests/virtual_server/redirect.c)
$(virtual_programs) $(virtual_nccl).$(version): private libraries := $(wrapped:%=-Wl,--wrap=%) \
	-Wl,-rpath,'$$ORIGIN:$$ORIGIN/..',--no-as-needed $(virtual_library) $(virtual_runtime) \
	-Wl,--as-needed $(cxx_runtime) $(expat_libraries) -ldl -lrt -lm
$(virtual_programs) $(virtual_nccl).$(version): $(virtual_library)

$(virtual_benchmarks): $(virtual)/%_perf$(NAME_SUFFIX): $(BUILDDIR)/obj/main/%.o $(harness_objects) \
	$(virtual_engine)
$(virtual)/perf_series: $(call objects_in,src/tools/bench/perf_series.c) $(harness_objects) \
	$(virtual_engine)
$(virtual)/muster: $(command_main_object) $(command_objects) $(harness_objects) $(virtual_engine)
$(virtual)/no-kernels/muster: $(command_main_object) $(command_objects) $(harness_objects) \
	$(library_objects)
$(virtual)/planted: $(call objects_in,tests/virtual_server/cuda/planted_main.cu)
$(virtual_programs):
	$(call link,-Xlinker --gc-sections $(mpi_libraries) $(jansson_libraries))

$(virtual)/one_thread: private libraries := -Wl,-rpath,'$$ORIGIN',--no-as-needed \
	$(virtual_library) $(virtual_runtime) $(virtual_nccl)
$(virtual)/one_thread: $(call objects_in,tests/virtual_server/cuda/one_thread_main.c) $(virtual_nccl)
	$(call link,)

# The Makefile explains these three.
$(virtual_nccl).$(version): $(virtual)/%.so.$(version): $(nccl_objects) $(virtual_engine) mk/%.map
	$(call link,$(library_flags) $(nccl_flags))

$(virtual_nccl): $(virtual_nccl).$(version)
	$(make_links)

$(virtual)/$(nccl_alias): $(virtual_nccl)
	$(make_alias)

endif
