/* tools/views/report/page.h - puts report.html, report.css, report.js and a run's data into one
 * page. */
#ifndef ASCVM_TOOLS_VIEWS_REPORT_PAGE_H
#define ASCVM_TOOLS_VIEWS_REPORT_PAGE_H

#include <glib.h>
#include <jansson.h>

/* The caller frees it. */
GString *page_create(const json_t *data);

#endif
