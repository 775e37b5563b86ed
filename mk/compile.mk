# How one file is compiled or linked.

comma := ,
quiet := $(if $(filter 1,$(V)),,@)
silent := $(findstring s,$(filter-out -%,$(firstword $(MAKEFLAGS))))
announce = @mkdir -p $(@D) $(if $(quiet),$(if $(silent),,&& printf '%-5s %s\n' $1 $2))

preprocessor_flags := -D_GNU_SOURCE -Iinclude -Isrc -I. $(cuda_includes) $(mpi_includes)
sanitizer_flags := $(if $(SANITIZE),$(addprefix -fsanitize=,$(subst $(comma), ,$(SANITIZE))) \
	-fno-sanitize-recover=all -fno-omit-frame-pointer)

# -O3 vectorises the CPU reductions. A fused multiply-add rounds once where a multiply and an add
# round twice, so contraction is off: results must not depend on the compiler or the device.
optimisation := $(if $(SANITIZE),-O1,-O3)
host_flags := -Wall -Wextra $(if $(filter 1,$(WERROR)),-Werror) -ffp-contract=off -pthread -fPIC \
	-fvisibility=hidden -ffunction-sections -fdata-sections $(sanitizer_flags)

c_flags = -std=c11 $(optimisation) -g $(preprocessor_flags) $(host_flags) $(EXTRA_CFLAGS)

cuda_flags := -std=c++17 $(optimisation) -fmad=false -ccbin $(lastword $(CXX)) \
	$(preprocessor_flags) $(if $(filter 1,$(WERROR)),-Werror all-warnings) \
	$(addprefix -Xcompiler=,$(host_flags) -fno-exceptions -fno-rtti) \
	--forward-unknown-to-host-compiler $(EXTRA_CFLAGS)
fatbin_flags := $(NVCC_GENCODE) -Xfatbin=-compress-all --threads 0

link_flags := -pthread -gz -Wl,--as-needed $(sanitizer_flags) $(LDFLAGS)
libraries := $(cuda_libraries) $(expat_libraries) -ldl -lrt -lm

# The rule names BUILDDIR by its variable, since make and scripts/test spell that folder differently.
dependencies = -MMD -MP -MT '$$(BUILDDIR)/$(patsubst $(abspath $(BUILDDIR))/%,%,$(abspath $@))'

$(BUILDDIR)/obj/%.c.o: %.c $(BUILDDIR)/flags/c
	$(call announce,CC,$<)
	$(quiet)$(CC) $(c_flags) $(loop_flags) $(dependencies) -c $< -o $@

# A reduction is slower by a tenth when the linker happens to lay its loop across two cache lines.
$(BUILDDIR)/obj/src/kernels/cpu/reduce.c.o: loop_flags := -falign-loops=64

# Of nvcc's intermediate files, the PTX is kept in a folder beside the object.
$(BUILDDIR)/obj/%.cu.o: %.cu $(BUILDDIR)/flags/cuda
	$(call announce,NVCC,$<)
	$(quiet)rm -rf $@.ptx && mkdir $@.ptx
	$(quiet)$(nvcc) $(cuda_flags) $(fatbin_flags) $(dependencies) -MF $(@:.o=.d) \
		--keep --keep-dir $@.ptx -c $< -o $@
	$(quiet)find $@.ptx -type f ! -name '*.ptx' -delete

# A build for sm_90 has made that PTX already.
ifneq ($(findstring arch=compute_90$(comma),$(NVCC_GENCODE)),)
$(BUILDDIR)/ptx/%.ptx: $(BUILDDIR)/obj/src/kernels/%.cu.o
	$(call announce,PTX,$@)
	$(quiet)cp "$$(grep -lx '.target sm_90' $<.ptx/*)" $@
else
$(BUILDDIR)/ptx/%.ptx: src/kernels/%.cu $(BUILDDIR)/flags/cuda
	$(call announce,PTX,$@)
	$(quiet)$(nvcc) $(cuda_flags) -arch=compute_90 $(dependencies) -MF $(@:.ptx=.d) -ptx $< -o $@
endif

define link
$(call announce,LINK,$@)
$(quiet)$(CC) $(link_flags) $(filter %.o,$^) $1 $(libraries) -o $@
endef

# Each of these files is rewritten only when its text changes, which rebuilds what depends on it.
# The link's text lists the sources, so that a deleted one leaves the programs.
recorded_c = $(CC) $(c_flags)
recorded_cuda = $(nvcc) $(cuda_release) $(cuda_flags) $(fatbin_flags)
recorded_link = $(CC) $(link_flags) $(mpi_libraries) $(jansson_libraries) $(libraries) $(sources)
recorded_suffix = $(NAME_SUFFIX)
recorded = printf '%s\n' '$(subst ','\'',$(recorded_$*))'

$(addprefix $(BUILDDIR)/flags/,c cuda link suffix): $(BUILDDIR)/flags/%: FORCE
	@mkdir -p $(@D)
	@$(recorded) | cmp -s - $@ || $(recorded) >$@

# For scripts: `make -s print-CUDA`.
print-%: FORCE
	@printf '%s\n' '$(subst ','\'',$($*))'
