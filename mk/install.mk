# `make install`, and the manual pages.

.PHONY: install have-manual-tools

manuals := $(if $(filter 0,$(MAN)),,$(BUILDDIR)/manuals)

have-manual-tools:
ifneq ($(manuals),)
	$(if $(call program,help2man),,$(error the manual pages need help2man; install the package \
		help2man (MAN=0 leaves them out)))
	$(if $(cross),$(if $(EMULATOR),,$(error the manual pages come from --help, and programs for \
		$(processor) cannot run here; set EMULATOR, such as qemu-$(processor) (MAN=0 leaves them out))))
endif

$(BUILDDIR)/manuals: $(BUILDDIR)/muster $(benchmarks) scripts/install/write-manuals \
		scripts/install/help-for-manual.awk | have-manual-tools
	$(call announce,MAN,$@)
	$(quiet)EMULATOR='$(EMULATOR)' scripts/install/write-manuals $@ $(BUILDDIR)/muster $(benchmarks)

# $(call link_aliases,FOLDER,EXTENSION)
# Health checks that were written for nccl-tests call NAME_perf_mpi.
link_aliases = $(if $(filter _mpi,$(NAME_SUFFIX)),,for name in $(names); do \
	ln -sf $${name}_perf$(NAME_SUFFIX)$2 $1/$${name}_perf_mpi$2 || exit; done)

# $(call install_under,FOLDER)
define install_under
install -d '$1/bin' '$1/include' '$1/lib/pkgconfig'
install -m 755 $(benchmarks) $(BUILDDIR)/muster '$1/bin'
$(call link_aliases,'$1/bin')
install -m 644 include/muster.h '$1/include'
install -m 755 $(library_files) $(profiler) '$1/lib'
install -D -m 755 $(BUILDDIR)/$(nccl_alias) '$1/lib/$(nccl_alias)'
cp -Pf $(library_links) $(library_links:%=%.$(major)) '$1/lib'
sed 's/@VERSION@/$(version)/' mk/muster.pc.in >'$1/lib/pkgconfig/muster.pc'
chmod 644 '$1/lib/pkgconfig/muster.pc'
$(if $(manuals),install -D -m 644 -t '$1/share/man/man1' $(manuals)/*.1)
$(if $(manuals),$(call link_aliases,'$1/share/man/man1',.1))
endef

installed := have-manual-tools $(benchmarks) $(BUILDDIR)/muster $(BUILDDIR)/$(nccl_alias) \
	$(library_links) $(profiler) $(manuals)

install: $(installed)
	$(call install_under,$(DESTDIR)$(PREFIX))
