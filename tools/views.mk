# The report's page is built into ascvm, where the compiler's dependency lists do not see it.
$(BUILD)/objects/tools/views/report/page.o: $(addprefix tools/views/report/report.,html css js)
# Link-time optimization does not see what assembly defines.
$(BUILD)/objects/tools/views/report/page.o: override CFLAGS += -fno-lto

# Without optimization every variable has a name and a place.
$(BUILD)/lessons/%: docs/lessons/%.c
	@mkdir -p $(@D)
	gcc -O0 -g -o $@ $<

.PHONY: lessons
lessons: all $(patsubst docs/%.c,$(BUILD)/%,$(wildcard docs/lessons/*.c))
