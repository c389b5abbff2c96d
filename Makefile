# `make` builds build/ascvm. `make demo`, `make test`, `make bench` and `make lint` first install
# the Debian packages they lack.
CFLAGS ?= -O2 -g
BUILD := build
MAKEFLAGS += --no-print-directory
JOBS := $(shell nproc)

LINKED := glib-2.0 libxxhash jansson libelf libseccomp
# The rest are loaded when first needed; see state/lazy.h.
LIBRARIES := $(LINKED) unicorn capstone openblas
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes $(if $(WERROR),-Werror)
INCLUDES = -I. -D_GNU_SOURCE $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
COMPILE = $(CC) -std=gnu11 -fPIE $(WARNINGS) $(INCLUDES) $(CFLAGS) -MMD -MP
LINK_LIBRARIES = $(shell pkg-config --libs $(LINKED)) -lZydis -lm

LIBRARY_SOURCES := $(shell find state cache learners loader vm -name '*.c' | sort)
TOOL_SOURCES := $(wildcard tools/*.c)
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

.PHONY: all check-packages demo test bench lint clean
all: $(BUILD)/ascvm

$(BUILD)/ascvm: $(call objects,$(LIBRARY_SOURCES) $(TOOL_SOURCES))
	@echo "link $@"
	@$(CC) -pie $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK_LIBRARIES)

$(BUILD)/objects/%.o: %.c | check-packages
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(COMPILE) -c -o $@ $<

check-packages:
	@tools/packages.sh check build

clean:
	rm -rf $(BUILD)

include tests/tests.mk

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
