# The library, the manual page, and the ways to ship them.
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*ASCVM_VERSION "\(.*\)"/\1/p' vm/vm.h)
SONAME := libascvm.so.0
TARGET = $(DESTDIR)$(PREFIX)
INSTALLED := bin/ascvm include/ascvm.h lib/$(SONAME) lib/libascvm.so lib/pkgconfig/ascvm.pc share/man/man1/ascvm.1

.PHONY: installed install uninstall dist deb
installed: $(BUILD)/ascvm $(BUILD)/$(SONAME) $(BUILD)/ascvm.1

# Bound at once, since a worker's signal handler cannot call the dynamic linker.
$(BUILD)/$(SONAME): $(call objects,$(LIBRARY_SOURCES) $(filter-out tools/main.c,$(TOOL_SOURCES)) $(wildcard tools/library/*.c))
	@echo "link $@"
	@$(CC) -shared -Wl,-soname,$(SONAME),-z,now,-z,defs,--version-script=tools/library/exports.map \
	    $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK_LIBRARIES)

$(BUILD)/ascvm.1: docs/ascvm.1.in $(BUILD)/ascvm
	@$(BUILD)/ascvm --help | sed -nE 's/^  (--[a-z-]+)( [^ ]+)? +(.*)/.TP\n\\fB\1\\fI\2\\fR\n\3/p' | sed 's/-/\\-/g' | \
	    sed -e 's/@VERSION@/$(VERSION)/; /^\.SH OPTIONS/r /dev/stdin' $< >$@

install: installed
	install -D $(BUILD)/ascvm "$(TARGET)/bin/ascvm"
	install -D -m 644 tools/library/ascvm.h "$(TARGET)/include/ascvm.h"
	install -D -m 644 $(BUILD)/$(SONAME) "$(TARGET)/lib/$(SONAME)"
	ln -sf $(SONAME) "$(TARGET)/lib/libascvm.so"
	install -D -m 644 $(BUILD)/ascvm.1 "$(TARGET)/share/man/man1/ascvm.1"
	sed 's|@PREFIX@|$(PREFIX)|; s/@VERSION@/$(VERSION)/' tools/library/ascvm.pc.in | \
	    install -D -m 644 /dev/stdin "$(TARGET)/lib/pkgconfig/ascvm.pc"
	install -d "$(TARGET)/share/doc/ascvm"
	tar -c --owner=0 --group=0 --mode=a+rX,go-w README.md CHANGELOG.md COPYING docs papers/README.md | \
	    tar -x -C "$(TARGET)/share/doc/ascvm"

uninstall:
	rm -f $(foreach file,$(INSTALLED),"$(TARGET)/$(file)")
	rm -rf "$(TARGET)/share/doc/ascvm"

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=ascvm-$(VERSION)/ -o $(BUILD)/ascvm-$(VERSION).tar.gz HEAD

deb: installed
	$(if $(UNICORN_PREFIX),$(error a package must use Debian's Unicorn; leave out UNICORN_PREFIX))
	@rm -rf $(BUILD)/deb
	@$(MAKE) -s install PREFIX=/usr DESTDIR=$(BUILD)/deb
	@tools/package_deb.sh $(BUILD)/deb $(VERSION) $(BUILD)/ascvm_$(VERSION)_amd64.deb
