#include "tools/views/report/page.h"

#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");        \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */

EMBED(report_html, "tools/views/report/report.html");
EMBED(report_css, "tools/views/report/report.css");
EMBED(report_js, "tools/views/report/report.js");

GString *page_create(const json_t *data)
{
    g_autofree char *json = json_dumps(data, JSON_COMPACT | JSON_REAL_PRECISION(6));
    /* Only a "<" can end a script element, and JSON has one only within strings. */
    g_auto(GStrv) parts = g_strsplit(json, "<", -1);
    g_autofree char *inert = g_strjoinv("\\u003c", parts);
    GString *page = g_string_new(report_html);
    g_string_replace(page, "/* report.css */", report_css, 1);
    g_string_replace(page, "/* report.js */", report_js, 1);
    g_string_replace(page, "\"the run's data\"", inert, 1);
    return page;
}
