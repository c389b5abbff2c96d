# `make` builds build/ascvm. The other commands first install the Debian
# packages they lack.
# Link-time optimization takes an eighth off stepping, whose small functions lie in many files.
CFLAGS ?= -O2 -g -flto=auto
BUILD ?= build
export BUILD
MAKEFLAGS += --no-print-directory
JOBS := $(shell nproc)

# `make UNICORN_PREFIX=DIR` builds against, and runs on, the Unicorn that is installed there.
ifdef UNICORN_PREFIX
UNICORN_FLAGS := -isystem $(UNICORN_PREFIX)/include -DUNICORN_FOLDER='"$(UNICORN_PREFIX)/lib/"'
endif

LINKED := glib-2.0 libxxhash libzstd jansson libelf libseccomp
# The rest are loaded when first needed; see state/lazy.h.
LIBRARIES := $(LINKED) unicorn capstone openblas minizip sqlite3 hiredis libdw ncursesw isl
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes $(if $(WERROR),-Werror)
INCLUDES = -I. -Itools/library -D_GNU_SOURCE $(UNICORN_FLAGS) $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
COMPILE = $(CC) -std=gnu11 -fPIC -fvisibility=hidden $(WARNINGS) $(INCLUDES) $(CFLAGS) -MMD -MP
LINK_LIBRARIES = $(shell pkg-config --libs $(LINKED)) -lZydis -lm

LIBRARY_SOURCES := $(shell find state traces cache learners loader vm -name '*.c' | sort)
TOOL_SOURCES := $(shell find tools -name '*.c' -not -path 'tools/library/*' | sort)
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

.PHONY: all bench-programs check-packages demo test bench papers programs conformance soak fuzz lint clean
all: $(BUILD)/ascvm

$(BUILD)/ascvm: $(call objects,$(LIBRARY_SOURCES) $(TOOL_SOURCES))
	@echo "link $@"
	@$(CC) -pie $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK_LIBRARIES)

$(BUILD)/objects/%.o: %.c | check-packages
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(COMPILE) -c -o $@ $<

demo:
	@tools/packages.sh install build
	@$(MAKE) -j$(JOBS) all $(BUILD)/programs/collatz
	@papers/demo.sh

test:
	@tools/packages.sh install build test
	@$(MAKE) -j$(JOBS) all installed programs lessons $(BUILD)/tests/unit $(BUILD)/tests/engine
	@tests/run.sh

# `make bench ONLY="native numeric"` runs some of the tables.
bench:
	@tools/packages.sh install build bench
	@$(MAKE) -j$(JOBS) all bench-programs
	@papers/bench.sh $(ONLY)

# `make papers SIZE=small` takes seconds, and shows only that it works.
papers:
	@tools/packages.sh install build papers
	@$(MAKE) -j$(JOBS) all programs
	@papers/reproduce.sh $(BUILD)/papers $(SIZE)

# Not part of CI: it takes about 20 minutes.
conformance:
	@tools/packages.sh install build conformance
	@$(MAKE) -j$(JOBS) all
	@tests/conformance.sh torture
	@tests/conformance.sh csmith 1 1200

soak:
	@tools/packages.sh install build test
	@$(MAKE) -j$(JOBS) all
	@tests/soak.sh $(or $(RUNS),10000)

# `make fuzz ONLY=trace FUZZ_SECONDS=600` gives one reader longer.
fuzz:
	@tools/packages.sh install build fuzz
	@$(MAKE) -j$(JOBS) all $(addprefix $(BUILD)/fuzz/,trace model elf)
	@tests/fuzz/run.sh $(ONLY)

CHECKED_SOURCES = $(shell find state traces cache learners loader vm tools papers tests docs \
                    -name '*.[ch]' -o -name '*.[ch]pp' | sort)

lint:
	@tools/packages.sh install build lint
	@tests/layers.sh
	@flake8 docs papers tests
	@mypy --strict --ignore-missing-imports --cache-dir=$(BUILD)/mypy $(wildcard docs/examples/*.py papers/*.py)
	@clang-format --dry-run --Werror $(CHECKED_SOURCES)
	@printf '%s\n' $(filter %.c,$(CHECKED_SOURCES)) | xargs -P$(JOBS) -I{} \
	    clang-tidy --quiet {} -- -std=gnu11 $(INCLUDES) -fno-caret-diagnostics
	@printf '%s\n' $(filter %.cpp,$(CHECKED_SOURCES)) | xargs -P$(JOBS) -I{} \
	    clang-tidy --quiet {} -- -std=c++17 -fno-caret-diagnostics

check-packages:
	@tools/packages.sh check build

clean:
	rm -rf $(BUILD)

include $(wildcard tools/*.mk papers/*.mk tests/*.mk)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
