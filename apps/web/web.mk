# `make web`: the library as WebAssembly, bitrun.js and the chat page, in one static folder.

WEB = $(BUILD)/web
WASM_CC ?= clang-19 --target=wasm32-wasi
WASM_CFLAGS ?= -O3
WASM_LDFLAGS ?= -s
# wasi-libc's header calls errno thread-local, but the library has it as a plain variable.
WASM_COMPILE = $(call safe,$(WASM_CC) -std=c11 -I. -Iapps/web/include $(WARNINGS) $(WASM_CFLAGS)) \
	-msimd128 -matomics -mbulk-memory -mnontrapping-fptoint -D_Thread_local= $(ARITHMETIC_OF_ALL)

WASM_SOURCES = $(filter-out $(addprefix base/,platform.c topology.c changes.c) kernels/simd/wasm.c, \
	$(LIBRARY:$(BUILD)/%.o=%.c)) apps/common/models/sha256.c $(wildcard apps/web/*.c)
WASM_OBJECTS = $(WASM_SOURCES:%.c=$(BUILD)/wasm/%.o)
WASM_API = open model_info vocabulary_size tokenize format_chat_with error_kind context_new \
	context_share context_size context_warning tokens step is_reasoning
# The stack comes first in memory, so that it traps when it overflows. wasi-libc was not compiled
# for shared memory, which threads.c allows for. Given -O, clang would run any wasm-opt that it finds.
WASM_LINK = $(WASM_CC) -mexec-model=reactor $(WASM_LDFLAGS) -o $@ $^ \
	$(addprefix -Xlinker ,--import-memory --max-memory=4294967296 --stack-first -zstack-size=2097152 \
	--no-check-features $(addprefix --export=,malloc free __stack_pointer $(WASM_API:%=bitrun_%)))

WEB_COPIES = $(addprefix $(WEB)/,bitrun.js bitrun.d.ts host.js worker.js engine.js module.js options.js source.js)
WEB_MODULES = $(foreach set,wasm wasm-relaxed,$(WEB)/$(set).wasm $(WEB)/$(set)-threads.wasm)

web: $(WEB_MODULES) $(WEB_COPIES) $(addprefix $(WEB)/,index.html package.json LICENSE models.txt $(DEMOS:%=models/%))

$(BUILD)/wasm/command: FORCE
	$(call record,$(WASM_COMPILE) $(WASM_LDFLAGS))

# What does not run for each weight or logit is compiled for size.
$(BUILD)/wasm/%.o: %.c $(BUILD)/wasm/command
	@mkdir -p $(@D)
	$(WASM_COMPILE) $(if $(filter kernels/% engine/forward/% engine/sampling/%,$<),,-Os) -MMD -MP -c -o $@ $<

# The modules differ in this one file, and in whether their memory is shared.
$(BUILD)/wasm/wasm.o $(BUILD)/wasm/wasm-relaxed.o: kernels/simd/wasm.c $(BUILD)/wasm/command
	$(WASM_COMPILE) $(if $(findstring relaxed,$(@F)),-mrelaxed-simd) -MMD -MP -c -o $@ $<

$(filter %-threads.wasm,$(WEB_MODULES)): $(WEB)/%-threads.wasm: $(BUILD)/wasm/%.o $(WASM_OBJECTS)
	@mkdir -p $(@D)
	$(WASM_LINK) -Wl,--shared-memory

$(filter-out %-threads.wasm,$(WEB_MODULES)): $(WEB)/%.wasm: $(BUILD)/wasm/%.o $(WASM_OBJECTS)
	@mkdir -p $(@D)
	$(WASM_LINK)

# For tests/ci/cross.sh.
$(BUILD)/wasm/test_kernels-%: $(BUILD)/wasm/%.o $(BUILD)/wasm/tests/core/test_kernels.o $(WASM_OBJECTS)
	$(WASM_CC) -o $@ $(filter-out %/binding.o,$^) -Wl,-zstack-size=8388608

$(WEB)/index.html: $(PAGE) $(sort $(wildcard apps/web/page/*.js))
	@mkdir -p $(@D)
	$(JOIN_PAGE)

$(WEB_COPIES): $(WEB)/%: apps/web/%
	@mkdir -p $(@D)
	cp $< $@

$(addprefix $(WEB)/,LICENSE models.txt $(DEMOS:%=models/%)): $(WEB)/%: %
	@mkdir -p $(@D)
	cp $< $@

# This tells node that the scripts are ES modules.
$(WEB)/package.json: bitrun.h
	@mkdir -p $(@D)
	echo '{"name": "bitrun", "version": "$(VERSION)", "type": "module", "main": "bitrun.js"}' >$@

.PHONY: web
