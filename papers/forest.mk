# `make forest` measures the labels again, and retrains the forest that is built into ascvm.
GENERATED_PROGRAMS := $(addprefix generated-,$(shell seq 60))
FOREST_LABELS := papers/forest/labels.tsv

.PHONY: forest
forest:
	@tools/packages.sh install build bench
	@$(MAKE) -j$(JOBS) all programs $(BUILD)/train-forest $(addprefix $(BUILD)/programs/,$(GENERATED_PROGRAMS))
	@echo "Measuring for about three minutes; keep the machine idle."
	@papers/forest/measure.sh survey $(PROGRAMS) $(GENERATED_PROGRAMS) >$(BUILD)/forest-loops
	@{ grep '^#' $(FOREST_LABELS) && papers/forest/measure.sh label <$(BUILD)/forest-loops; } >$(BUILD)/labels.tsv
	@$(BUILD)/train-forest vm/analysis/nests/trained_forest.inc <$(BUILD)/labels.tsv
	@cp $(BUILD)/labels.tsv $(FOREST_LABELS)
	@$(MAKE) all

$(addprefix $(BUILD)/programs/,$(GENERATED_PROGRAMS)): $(BUILD)/programs/generated-%: \
        papers/forest/generate.sh | $(BUILD)/programs
	@$< $* | gcc -O2 -o $@ -xc - -lm

$(BUILD)/train-forest: $(call objects,$(filter learners/% state/% traces/%,$(LIBRARY_SOURCES)) papers/forest/train.c)
	@$(CC) -pie $(CFLAGS) -o $@ $^ $(LINK_LIBRARIES)

bench-programs: $(BUILD)/train-forest
