#include "vm/code/listing.h"

#include "state/lazy.h"

#include <Zydis/Mnemonic.h>
#include <capstone/capstone.h>
#include <glib.h>

#define CAPSTONE(function) LAZY("libcapstone.so." G_STRINGIFY(CS_API_MAJOR), 0, function)

char *listing_of(const struct instruction *instruction)
{
    if (instruction->mnemonic == ZYDIS_MNEMONIC_INVALID)
        return g_strdup(instruction->length == 0 ? "(no code here)" : "(not an instruction)");

    csh capstone = 0;
    cs_insn *listed = NULL;
    char *text = NULL;
    CAPSTONE(cs_open)(CS_ARCH_X86, instruction->word == 4 ? CS_MODE_32 : CS_MODE_64, &capstone);
    if (CAPSTONE(cs_disasm)(capstone, instruction->bytes, instruction->length, instruction->address,
                            1, &listed) == 1) {
        text = g_strchomp(g_strdup_printf("%s %s", listed->mnemonic, listed->op_str));
        CAPSTONE(cs_free)(listed, 1);
    } else {
        /* Capstone 4 lacks the newest instructions. */
        text = g_strdup(ZydisMnemonicGetString(instruction->mnemonic));
    }
    CAPSTONE(cs_close)(&capstone);
    return text;
}
