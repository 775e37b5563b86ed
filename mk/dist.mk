# `make dist`: an installation as an archive, which runs wherever it is unpacked.

DIST_GPUS ?= 80 90 100 120

.PHONY: dist archive unpacked

dist_name := muster-$(version)-linux-$(processor)-$(if $(filter 1,$(CUDA)),cuda$(cuda_release),cpu)
dist_folder := $(BUILDDIR)/unpacked/$(dist_name)
archive_file := $(BUILDDIR)/$(dist_name).tar.xz

ifneq ($(and $(filter dist archive unpacked,$(MAKECMDGOALS)),$(NAME_SUFFIX)),)
$(error the archive has both NAME_perf and NAME_perf_mpi, so NAME_SUFFIX must be empty)
endif

ifeq ($(CUDA),1)
dist_gencode := $(call portable_gencode_for,$(DIST_GPUS))
unknown_dist_gpus = $(filter-out $(shell $(nvcc) --list-gpu-code),$(DIST_GPUS:%=sm_%))

# In a folder of its own, so that the kernels for the local GPUs stay.
dist: have-manual-tools
	$(if $(unknown_dist_gpus),$(error CUDA $(cuda_release) cannot compile for $(unknown_dist_gpus); \
		sm_100 and sm_120 need 12.8 or later, and DIST_GPUS='80 90' leaves them out))
	$(if $(filter override,$(origin NVCC_GENCODE)),, \
		$(warning the archive is compiled for DIST_GPUS, not for NVCC_GENCODE))
	$(quiet)$(MAKE) --no-print-directory BUILDDIR=$(BUILDDIR)/variants/dist \
		NVCC_GENCODE='$(dist_gencode)' archive_file=$(archive_file) archive
else
dist: archive
endif

# A program that links MPI cannot start on a host without it. So only those named *_mpi do, and
# they take the host's library, not that in the builder's folder.
ifeq ($(MPI),1)
portable := $(addprefix $(BUILDDIR)/portable/,$(names:%=%_perf) muster)
portable += $(portable:%=%_mpi)
portable_objects := $(filter-out %_mpi.c.o,$(harness_objects)) $(library_objects)

$(filter %_perf,$(portable)): $(BUILDDIR)/portable/%_perf: $(BUILDDIR)/obj/main/%.o
$(filter %_perf_mpi,$(portable)): $(BUILDDIR)/portable/%_perf_mpi: $(BUILDDIR)/obj/main/%.o
$(BUILDDIR)/portable/muster $(BUILDDIR)/portable/muster_mpi: $(command_main_object) \
	$(command_objects)
$(filter %_perf %_perf_mpi,$(portable)): private link_flags += $(benchmark_exports)
$(filter %_mpi,$(portable)): $(filter %_mpi.c.o,$(harness_objects))
$(filter %_mpi,$(portable)): private portable_libraries := $(mpi_library_folders:%=-L%) -lmpi

$(portable): $(portable_objects) $(BUILDDIR)/flags/link
	$(call link,-Xlinker --gc-sections -Xlinker --strip-debug $(portable_libraries) \
		$(jansson_libraries))
endif

# The licences of what is linked in ask that their notices go with it.
notices := $(if $(filter %.a,$(jansson_libraries)),libjansson-dev) \
	$(if $(filter %.a,$(expat_libraries)),libexpat1-dev)
copy_notice = $(if $(wildcard /usr/share/doc/$1/copyright), \
	install -D -m 644 /usr/share/doc/$1/copyright $(dist_folder)/notices/$1, \
	echo 'there is no /usr/share/doc/$1/copyright, so the archive lacks that notice' >&2)

unpacked: $(installed) $(portable)
	rm -rf $(BUILDDIR)/unpacked
	$(call install_under,$(dist_folder))
	$(if $(portable),install -m 755 $(portable) $(dist_folder)/bin)
	find $(dist_folder)/bin $(dist_folder)/lib -maxdepth 1 -type f \
		-exec $(shell $(CC) -print-prog-name=strip) --strip-debug {} +
	cp -R LICENSE README.md CHANGELOG.md docs $(dist_folder)
	$(foreach package,$(notices),$(call copy_notice,$(package)) &&) chmod -R go=rX $(dist_folder)

# Every program holds the same kernels, which a dictionary larger than a program stores once.
archive: unpacked
	tar -C $(BUILDDIR)/unpacked --sort=name --owner=0 --group=0 --numeric-owner \
		-I 'xz -T1 --lzma2=preset=1,dict=64MiB' -cf $(archive_file) $(dist_name)
	rm -r $(BUILDDIR)/unpacked
	$(if $(silent),,@echo 'wrote $(archive_file)')
