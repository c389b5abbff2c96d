# The test programs; tests/run.sh runs them. The engines need guest addresses, and a way of loading
# Unicorn, that the sanitizers do not allow, so their tests are a program apart.
CHECK_LIBRARIES = $(shell pkg-config --libs check)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_SOURCES := $(filter state/% traces/% cache/% learners/% loader/% vm/code/% vm/analysis/nests/% \
                         vm/speculate/policy/% $(addprefix vm/speculate/recognize/,cycles.c shape.c) \
                         vm/engine/in_place/% vm/speculate/in_place/plan.c, \
                         $(LIBRARY_SOURCES)) \
                $(wildcard tests/unit/*.c)
ENGINE_TEST_SOURCES := $(LIBRARY_SOURCES) tests/unit/main.c $(wildcard tests/engine/*.c)

$(BUILD)/sanitized/%.o: %.c | check-packages
	@mkdir -p $(@D)
	@echo "cc $< (sanitized)"
	@$(COMPILE) -fno-lto $(SANITIZERS) -c -o $@ $<

$(BUILD)/tests/unit: $(patsubst %.c,$(BUILD)/sanitized/%.o,$(UNIT_SOURCES))
	@mkdir -p $(@D)
	@$(CC) -pie $(SANITIZERS) -o $@ $^ $(LINK_LIBRARIES) $(CHECK_LIBRARIES)

$(BUILD)/tests/engine: $(call objects,$(ENGINE_TEST_SOURCES))
	@mkdir -p $(@D)
	@$(CC) -pie $(CFLAGS) -o $@ $^ $(LINK_LIBRARIES) $(CHECK_LIBRARIES)

FUZZ_SOURCES := $(filter state/% traces/% learners/% loader/%,$(LIBRARY_SOURCES))

$(BUILD)/fuzz/objects/%.o: %.c | check-packages
	@mkdir -p $(@D)
	@echo "cc $< (for fuzzing)"
	@clang -std=gnu11 $(INCLUDES) -O1 -g -MMD -MP $(SANITIZERS) -fsanitize=fuzzer-no-link -c -o $@ $<

$(addprefix $(BUILD)/fuzz/,trace model elf): $(BUILD)/fuzz/%: \
        $(patsubst %.c,$(BUILD)/fuzz/objects/%.o,$(FUZZ_SOURCES)) $(BUILD)/fuzz/objects/tests/fuzz/%.o
	@clang $(SANITIZERS) -fsanitize=fuzzer -o $@ $^ $(LINK_LIBRARIES)
