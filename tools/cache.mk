# Entries and jobs are bound to the sources that give them their meaning, and to Unicorn's version.
# Builds from the same sources agree, on any machine.
BOUND_SOURCES := $(shell find state cache vm/code vm/engine vm/speculate -name '*.[ch]' | LC_ALL=C sort)
SOURCE_HASH = $(shell { cat $(BOUND_SOURCES); pkg-config --modversion unicorn; echo $(UNICORN_PREFIX); } | sha256sum | cut -c-32)

$(BUILD)/objects/source_hash.o: $(BOUND_SOURCES) | check-packages
	@mkdir -p $(@D)
	@echo 'const char ascvm_source_hash[] = "$(SOURCE_HASH)";' | $(CC) -fPIC -xc -c -o $@ -

$(BUILD)/ascvm $(BUILD)/libascvm.so.0: $(BUILD)/objects/source_hash.o
